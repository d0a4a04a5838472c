"""What both sides share: settings, the schedule, seeding and the policy network."""
