"""Each module of `rlviz.nn` as ONNX operators, as it behaves when acting: no noise, dropout or batch statistics."""

import numpy as np
from torch import Tensor, nn

from rlviz.agents.dqn.network import QNetwork
from rlviz.agents.nec.network import Encoder
from rlviz.agents.pg.network import PolicyNetwork
from rlviz.agents.pg.recurrent import LSTM, Recurrent
from rlviz.export.graph import Graph, Value
from rlviz.nn.features import LIMIT, Features
from rlviz.nn.layers import BatchNorm, Dropout

# ONNX's defaults for these are PyTorch's.
PLAIN: dict[type[nn.Module], str] = {
    nn.ReLU: "Relu",
    nn.Tanh: "Tanh",
    nn.Sigmoid: "Sigmoid",
    nn.ELU: "Elu",
    nn.SELU: "Selu",
    nn.LeakyReLU: "LeakyRelu",
    nn.Flatten: "Flatten",
    nn.Identity: "Identity",
    Dropout: "Identity",
}


def through(g: Graph, x: Value, *modules: nn.Module) -> Value:
    for module in modules:
        x = _forward(g, x, module)
    return x


def remember(g: Graph, network: PolicyNetwork, x: Value, state: Value) -> tuple[Value, Value]:
    """`PolicyNetwork.remember`, on a state whose lanes lie side by side."""
    layer = network.recurrent
    assert layer is not None
    lanes = g.Reshape(state, [0, network.lanes, layer.state_size])
    state = g.Flatten(_recurrent_step(g, layer, g.Unsqueeze(x, [1]), lanes))
    hidden = g.slice(state, 0, layer.hidden_size, axis=1)
    if network.sliding:
        padded = g.Pad(state, [0, 0, 0, layer.state_size])
        state = g.slice(padded, layer.state_size, (network.lanes + 1) * layer.state_size, axis=1)
    return hidden, state


def _forward(g: Graph, x: Value, module: nn.Module) -> Value:
    match module:
        case nn.Sequential():
            return through(g, x, *module)
        case nn.Linear():
            return _affine(g, x, module.weight, module.bias)
        case nn.Conv2d():
            return g.Conv(x, module.weight, module.bias, strides=module.stride, pads=module.padding * 2)
        case BatchNorm():
            return g.BatchNormalization(x, module.weight, module.bias, module.running_mean, module.running_var)
        case Features():
            return _features(g, x, module)
        case Encoder():
            keys = through(g, x, module.body, module.head)
            return keys if module.linear is None else g.Add(keys, through(g, g.Flatten(x), module.linear))
        case QNetwork():
            # A dueling network's value head adds the same to every action, so it cannot change the choice.
            return through(g, x, module.features, module.body, module.head)
        case _:
            return getattr(g, PLAIN[type(module)])(x)


def _affine(g: Graph, x: Value, weight: Tensor, bias: Tensor | None) -> Value:
    product = g.MatMul(x, weight.T)
    return product if bias is None else g.Add(product, bias)


def _features(g: Graph, x: Value, features: Features) -> Value:
    if features.pixel_scale is not None:
        return g.Mul(g.cast(x, np.float32), float(features.pixel_scale))
    parts = []
    if features.numeric:
        numbers = g.Gather(x, features.numeric, axis=1) if features.has_categories else x
        if features.standardize:
            numbers = g.Clip(g.Mul(g.Sub(numbers, features.mean), features.scale), -LIMIT, LIMIT)
        parts.append(numbers)
    if features.has_categories:
        parts.append(g.cast(g.Equal(g.Gather(x, features.source, axis=1), features.level), np.float32))
    return g.Concat(*parts, axis=1)


def _recurrent_step(g: Graph, layer: Recurrent, x: Value, state: Value) -> Value:
    size, (weight_in, weight_state, bias_in, bias_state) = layer.hidden_size, layer.parameters()
    output = g.slice(state, 0, size, axis=2)
    new, old = _affine(g, x, weight_in, bias_in), _affine(g, output, weight_state, bias_state)
    if isinstance(layer, LSTM):
        admit, keep, content, show = g.several("Split", 4, g.Add(new, old), axis=2, num_outputs=4)
        kept = g.Mul(g.Sigmoid(keep), g.slice(state, size, 2 * size, axis=2))
        cell = g.Add(kept, g.Mul(g.Sigmoid(admit), g.Tanh(content)))
        return g.Concat(g.Mul(g.Sigmoid(show), g.Tanh(cell)), cell, axis=2)
    news, olds = (g.several("Split", 3, gates, axis=2, num_outputs=3) for gates in (new, old))
    reset, keep = (g.Sigmoid(g.Add(news[gate], olds[gate])) for gate in (0, 1))
    content = g.Tanh(g.Add(news[2], g.Mul(reset, olds[2])))
    return g.Add(content, g.Mul(keep, g.Sub(output, content)))
