"""The update's equations in float64, a sample and a view at a time. Shares no code with the learner."""

from collections import defaultdict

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
        self.past_actions, self.later_actions = batch.past_actions.double(), batch.later_actions.double()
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
        x = x.permute(1, 2, 0).flatten()
        return self.project(f"{name}.projection", x) if self.experiment.projections == "shared" else x

    def normalize(self, name, x):
        gain, bias = self.layer(name)
        return (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt() * gain + bias

    def project(self, name, x):
        x = self.normalize(f"{name}.1", F.linear(x, *self.layer(f"{name}.0")))
        return x.tanh() if self.experiment.feature_activation == "tanh" else x

    def features(self, name, encoded):
        return encoded if self.experiment.projections == "shared" else self.project(name, encoded)

    def mlp(self, name, x):
        normed = self.experiment.hidden_norm == "layer"
        *hidden, last = (0, 3, 6) if normed else (0, 2, 4)
        for index in hidden:
            x = F.linear(x, *self.layer(f"{name}.{index}"))
            x = F.relu(self.normalize(f"{name}.{index + 1}", x) if normed else x)
        return F.linear(x, *self.layer(f"{name}.{last}"))

    def heads(self, name, encoded, action):
        x = torch.cat([self.features(f"{name}.projection", encoded), action])
        return self.mlp(f"{name}.twins.0", x), self.mlp(f"{name}.twins.1", x)

    @property
    def edges(self):
        experiment = self.experiment
        forever = experiment.reward_scale * experiment.action_repeat / (1 - experiment.discount)
        return forever * torch.linspace(-0.1, 1.1, experiment.value_bins + 1, dtype=torch.float64)

    def q(self, *inputs):
        if not self.experiment.value_bins:
            return [head[0] for head in self.heads(*inputs)]
        centres = self.edges[:-1] + self.edges.diff() / 2
        return [(head.exp() * centres).sum() / head.exp().sum() for head in self.heads(*inputs)]

    def value(self, *inputs):
        q1, q2 = self.q(*inputs)
        return min(q1, q2) if self.experiment.twin_value == "min" else (q1 + q2) / 2

    def pi(self, encoded, noise):
        output = self.mlp("policy.actor.1", self.features("policy.actor.0", encoded))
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

    @property
    def slow_encoder(self):
        return "target_encoder" if self.experiment.target_convolutions == "own" else "policy.encoder"

    def target(self, i):
        values = []
        for k in range(self.experiment.target_views):
            view = self.next_stack[i], self.next_offsets[i, k]
            action, log_prob = self.pi(self.encode("policy.encoder", *view), self.next_noise[i, k])
            value = self.value("target_critic", self.encode(self.slow_encoder, *view), action)
            values.append(value - self.alpha * log_prob)
        return (self.experiment.reward_scale * self.reward[i] + self.discount[i] * sum(values) / len(values)).detach()

    def critic_losses(self):
        """Each by its name in the report, and the weighted sum that the critic's step descends."""
        experiment, terms = self.experiment, defaultdict(list)
        futures = self.futures() if experiment.future_weight else None
        for place, i in enumerate(self.samples):
            y = self.target(i)
            for offset in self.offsets[i]:
                encoded = self.encode("policy.encoder", self.stack[i], offset)
                terms["critic_loss"].append(sum((q - y) ** 2 for q in self.q("critic", encoded, self.action[i])))
                if experiment.value_bins:
                    heads = self.heads("critic", encoded, self.action[i])
                    terms["cross_entropy"].append(sum(F.cross_entropy(head, self.histogram(y)) for head in heads))
                for name, loss in self.predictions(i, self.features("critic.projection", encoded), futures, place):
                    terms[name].append(loss)
        means = {name: sum(values) / len(values) for name, values in terms.items()}
        total = means.pop("cross_entropy") if experiment.value_bins else self.scaled(means["critic_loss"])
        for name in means.keys() - {"critic_loss"}:
            loss = self.scaled(means[name]) if name == "reward_loss" else means[name]
            total = total + getattr(experiment, name.replace("loss", "weight")) * loss
        return means, total

    def histogram(self, y):
        shares = Normal(y.clamp(self.edges[1], self.edges[-2]), 0.75 * self.edges.diff()[0]).cdf(self.edges).diff()
        return shares / shares.sum()

    def scaled(self, error):
        """On the first update, before which a running mean stands at 1."""
        return error if self.experiment.error_scaling == "none" else error / (0.99 + 0.01 * error.item() + 0.001)

    def futures(self):
        encoded = [self.encode(self.slow_encoder, self.next_stack[i], self.next_offsets[i, 0]) for i in self.samples]
        features = [self.features("target_critic.projection", each).detach() for each in encoded]
        return [each - sum(features) / len(features) for each in features]

    def predictions(self, i, features, futures, place):
        experiment = self.experiment
        if experiment.reward_weight:
            predicted = self.mlp("predictions.reward", torch.cat([features, self.action[i]]))[0]
            yield "reward_loss", (predicted - experiment.reward_scale * self.reward[i]) ** 2
        if experiment.past_action_weight:
            yield "past_action_loss", F.mse_loss(self.mlp("predictions.past_actions", features), self.past_actions[i])
        if experiment.future_weight:
            predicted = self.mlp("predictions.future", torch.cat([features, self.action[i], self.later_actions[i]]))
            odds = [(10 * F.cosine_similarity(predicted, future, 0)).exp() for future in futures]
            yield "future_loss", -(odds[place] / sum(odds)).log()

    def actor_and_temperature_losses(self):
        actor, temperature = [], []
        for i in self.samples:
            encoded = self.encode("policy.encoder", self.stack[i], self.offsets[i, 0]).detach()
            action, log_prob = self.pi(encoded, self.noise[i])
            actor.append(self.alpha.detach() * log_prob - self.value("critic", encoded, action))
            temperature.append(self.alpha * (-log_prob.detach() - self.experiment.target_entropy * len(action)))
        return sum(actor) / len(actor), sum(temperature) / len(temperature)
