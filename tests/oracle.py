"""The papers' equations in float64, a sample and a view at a time. Shares no code with the learner."""

import numpy as np
import torch
import torch.nn.functional as F
from torch.distributions import Normal, TanhTransform


def augment(experiment, stack, top, left):
    """`stack` is (images, height, width, 3); the result is (channels, size, size)."""
    image = np.concatenate(list(stack.transpose(0, 3, 1, 2)))
    size, margin = experiment.image_size, experiment.margin
    if experiment.augment == "shift":
        image = np.pad(image, [(0, 0), (margin, margin), (margin, margin)], mode="edge")
    if experiment.augment == "translate":
        canvas, kept = np.zeros_like(image), size - 2 * margin
        # The window moving one way is the picture moving the other.
        top, left = 2 * margin - top, 2 * margin - left
        canvas[:, top : top + kept, left : left + kept] = image[:, margin : margin + kept, margin : margin + kept]
        return canvas
    return image[:, top : top + size, left : left + size]


class Oracle:
    def __init__(self, experiment, agent, images, batch, draws):
        self.experiment, self.images = experiment, images.numpy()
        self.stack, self.next_stack = batch.stack.numpy(), batch.next_stack.numpy()
        self.action, self.reward, self.discount = batch.action.double(), batch.reward.double(), batch.discount.double()
        self.offsets, self.next_offsets = draws.offsets.numpy().copy(), draws.next_offsets.numpy().copy()
        self.noise, self.next_noise = draws.noise.double(), draws.next_noise.double()
        self.samples = range(len(self.stack))
        self.weights = {}
        self.read_weights(agent, "")

    def read_weights(self, agent, prefixes):
        for name, value in agent.named_parameters():
            if name.startswith(prefixes):
                self.weights[name] = value.detach().double().requires_grad_()

    def gradients(self, loss, prefixes):
        names = [name for name in self.weights if name.startswith(prefixes)]
        gradients = torch.autograd.grad(loss, [self.weights[name] for name in names], retain_graph=True)
        return dict(zip(names, gradients, strict=True))

    def layer(self, name):
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def encode(self, name, stack, offset):
        pixels = torch.tensor(augment(self.experiment, self.images[stack], *offset), dtype=torch.float64)
        x = (pixels - self.experiment.pixel_offset) / self.experiment.pixel_scale
        if self.experiment.motion_gain:
            x = torch.cat([self.experiment.motion_gain * (x[:-3] - x[3:]), x[-3:]])
        for index, stride in enumerate(self.experiment.conv_strides):
            x = F.relu(F.conv2d(x, *self.layer(f"{name}.convs.{index}"), stride=stride))
        return x.permute(1, 2, 0).flatten()

    def normalize(self, name, x):
        gain, bias = self.layer(name)
        return (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt() * gain + bias

    def project(self, name, x):
        x = self.normalize(f"{name}.1", F.linear(x, *self.layer(f"{name}.0")))
        return x.tanh() if self.experiment.feature_activation == "tanh" else x

    def mlp(self, name, x):
        normed = self.experiment.hidden_norm == "layer"
        *hidden, last = (0, 3, 6) if normed else (0, 2, 4)
        for index in hidden:
            x = F.linear(x, *self.layer(f"{name}.{index}"))
            x = F.relu(self.normalize(f"{name}.{index + 1}", x) if normed else x)
        return F.linear(x, *self.layer(f"{name}.{last}"))

    def q(self, name, encoded, action):
        x = torch.cat([self.project(f"{name}.projection", encoded), action])
        return self.mlp(f"{name}.twins.0", x)[0], self.mlp(f"{name}.twins.1", x)[0]

    def pi(self, encoded, noise):
        output = self.mlp("policy.actor.1", self.project("policy.actor.0", encoded))
        if self.experiment.algorithm == "ddpg":
            action = output.tanh() + noise
            return action - action.detach() + action.detach().clamp(-1 + 1e-6, 1 - 1e-6), torch.tensor(0.0)
        mean, raw = output.chunk(2)
        std = (6 * raw.tanh() - 4).exp()
        x = mean + std * noise
        return x.tanh(), (Normal(mean, std).log_prob(x) - TanhTransform().log_abs_det_jacobian(x, x.tanh())).sum()

    @property
    def alpha(self):
        return self.weights["log_temperature"].exp()

    def trim(self):
        """Gives the middle samples' scores, ascending."""
        experiment, centre = self.experiment, (self.experiment.margin,) * 2
        scores = [
            min(self.q("critic", self.encode("policy.encoder", self.stack[i], centre), self.action[i])).item()
            for i in self.samples
        ]
        ranked = sorted(self.samples, key=scores.__getitem__)
        middle = ranked[int(experiment.trim_low * len(ranked)) : len(ranked) - int(experiment.trim_high * len(ranked))]
        for i in set(ranked) - set(middle):
            self.offsets[i] = self.next_offsets[i] = centre
        if experiment.trimmed == "drop":
            self.samples = middle
        return [scores[i] for i in middle]

    def target(self, i):
        slow = "target_encoder" if self.experiment.target_convolutions == "own" else "policy.encoder"
        values = []
        for k in range(self.experiment.target_views):
            view = self.next_stack[i], self.next_offsets[i, k]
            action, log_prob = self.pi(self.encode("policy.encoder", *view), self.next_noise[i, k])
            values.append(min(self.q("target_critic", self.encode(slow, *view), action)) - self.alpha * log_prob)
        return (self.reward[i] + self.discount[i] * sum(values) / len(values)).detach()

    def critic_loss(self):
        errors = []
        for i in self.samples:
            y = self.target(i)
            for m in range(self.experiment.critic_views):
                q1, q2 = self.q(
                    "critic", self.encode("policy.encoder", self.stack[i], self.offsets[i, m]), self.action[i]
                )
                errors.append((q1 - y) ** 2 + (q2 - y) ** 2)
        return sum(errors) / len(errors)

    def reward_loss(self):
        errors = []
        for i in self.samples:
            for offset in self.offsets[i]:
                features = self.project("critic.projection", self.encode("policy.encoder", self.stack[i], offset))
                errors.append(
                    (self.mlp("reward_model", torch.cat([features, self.action[i]]))[0] - self.reward[i]) ** 2
                )
        return sum(errors) / len(errors)

    def actor_and_temperature_losses(self):
        actor, temperature = [], []
        for i in self.samples:
            encoded = self.encode("policy.encoder", self.stack[i], self.offsets[i, 0]).detach()
            action, log_prob = self.pi(encoded, self.noise[i])
            actor.append(self.alpha.detach() * log_prob - min(self.q("critic", encoded, action)))
            temperature.append(self.alpha * (-log_prob.detach() - self.experiment.target_entropy * len(action)))
        return sum(actor) / len(actor), sum(temperature) / len(temperature)
