"""Each layer against a plain statement of what it computes, and against finite differences."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal, special

from algorithms.errors import DamagedModelError, ParameterError
from algorithms.neural import windows
from algorithms.neural.architectures import ALEXNET
from algorithms.neural.backpropagation import Backpropagation, TrainingProblem, check_gradient
from algorithms.neural.image_kernels import warp
from algorithms.neural.layers import Tanh
from algorithms.neural.losses import sigmoid_cross_entropy, softmax_cross_entropy, squared_error
from algorithms.neural.network import NeuralNetwork
from algorithms.neural.stack import LAYERS, LayerStack
from algorithms.optimize.objective import gradient_error
from algorithms.rows import Block
from algorithms.stored import flatten, restore

SHAPE = (7, 6, 4)
IMAGES = np.random.default_rng(0).normal(size=(5, *SHAPE)).astype(np.float32)
X = IMAGES.reshape(5, -1)
OUTPUT = {"type": "dense", "units": 3}


def network(*layers):
    size = LayerStack(layers, SHAPE).size
    weights = np.random.default_rng(1).uniform(0.1, 1, size).astype(np.float32)
    return NeuralNetwork(layers=list(layers), input_shape=SHAPE, weights=weights)


def in_training(*layers):
    """The output of `layers`, which a dense layer follows because training needs weights."""
    stack = LayerStack([*layers, OUTPUT], SHAPE)
    rng = np.random.default_rng(2)
    return Backpropagation(stack, stack.initial_weights(rng), rng).forward(X)[-2]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(3, 1, 1), (2, 2, 0), (5, 3, 2), (1, 1, 0)]
)
def test_convolution_is_scipys_correlation(size, stride, padding):
    options = {"filters": 3, "size": size, "stride": stride, "padding": padding}
    net = network({"type": "convolution", **options})
    weights, bias = net.stack.split(net.weights)[0]
    filters = np.moveaxis(weights.reshape(size, size, 4, 3), -1, 0)
    padded = np.pad(IMAGES, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    maps = [signal.correlate(padded, one[None], "valid") for one in filters]
    assert_close(net.outputs(X), np.concatenate(maps, -1)[:, ::stride, ::stride] + bias)


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 2), (3, 1), (2, 3)])
def test_pooling_takes_the_largest_of_each_square(size, stride):
    squares = sliding_window_view(IMAGES, (size, size), (1, 2))[:, ::stride, ::stride]
    net = network({"type": "max_pool", "size": size, "stride": stride})
    assert_close(net.outputs(X), squares.max(axis=(-1, -2)))


def test_local_response_normalisation_follows_its_formula():
    sums = ndimage.convolve1d(IMAGES**2, np.ones(3), mode="constant")
    net = network({"type": "local_response_norm", "size": 3, "alpha": 0.5})
    assert_close(net.outputs(X), IMAGES / (2 + 0.5 * sums) ** 0.75)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("relu", np.maximum(IMAGES, 0)),
        ("tanh", np.tanh(IMAGES)),
        ("sigmoid", special.expit(IMAGES)),
        ("maxout", np.maximum(IMAGES[..., :2], IMAGES[..., 2:])),
    ],
)
def test_activations_follow_their_formulas(kind, expected):
    assert_close(network({"type": kind}).outputs(X), expected)


def test_a_fused_rectifier_gives_what_a_separate_one_would():
    plain = network(OUTPUT).outputs(X)
    assert plain.min() < 0
    assert_close(network(OUTPUT, {"type": "relu"}).outputs(X), np.maximum(plain, 0))


def test_batch_normalisation_standardises_each_channel_and_remembers_how():
    standard = (IMAGES - IMAGES.mean((0, 1, 2))) / IMAGES.std((0, 1, 2))
    assert_close(in_training({"type": "batch_norm"}), standard)

    stack = LayerStack([{"type": "batch_norm"}], SHAPE)
    weights = stack.initial_weights(np.random.default_rng(0))
    Backpropagation(stack, weights, None).update_statistics(X, 1.0)
    net = NeuralNetwork(layers=stack.specs, input_shape=SHAPE, weights=weights)
    assert_close(net.outputs(X[:1]), standard[:1])


def test_dropout_silences_its_share_in_training_only():
    dropout = {"type": "dropout", "rate": 0.25}
    output = in_training(dropout)
    assert np.mean(output == 0) == pytest.approx(0.25, abs=0.05)
    assert_close(output[output != 0], X[output != 0] / 0.75)
    assert_close(network(dropout, OUTPUT).outputs(X), network(OUTPUT).outputs(X))


def test_warping_mirrors_shifts_turns_and_lightens():
    image = IMAGES[0, :6]
    changes = np.array([[0, -1, 0, 0, 0], [0, 1, 2, -1, 0], [0.3, 1, 0, 0, 0], [0, 1, 0, 0, 0.5]])
    warp(np.stack([image] * 4), changes, warped := np.empty((4, 6, 6, 4), np.float32))
    assert_close(warped[0], image[:, ::-1])
    assert_close(warped[1], ndimage.shift(image, (-2, 1, 0), order=0, mode="nearest"))
    turned = ndimage.rotate(image, -np.degrees(0.3), reshape=False, order=1, mode="nearest")
    assert_close(warped[2], turned)
    assert_close(warped[3], image + 0.5)


def test_flipping_shows_some_images_mirrored_and_the_rest_as_they_are():
    shown = in_training({"type": "augmentation", "flip": True}).reshape(IMAGES.shape)
    same = [np.allclose(a, b, atol=1e-6) for a, b in zip(shown, IMAGES, strict=True)]
    assert 0 < sum(same) < len(same)
    assert_close(shown[~np.array(same)], IMAGES[~np.array(same)][:, :, ::-1])


def full_gradient_error(layers, loss, targets):
    stack, rng = LayerStack(layers, SHAPE), np.random.default_rng(3)
    weights = stack.initial_weights(rng) + rng.uniform(-0.1, 0.1, stack.size)
    passes, state = Backpropagation(stack, weights, rng), rng.bit_generator.state

    def evaluate(theta):
        weights[:], rng.bit_generator.state = theta, state
        return passes.cost(loss, X.astype(float), targets, np.arange(5.0)), passes.gradient

    return gradient_error(evaluate, weights, step=1e-6)


CODES = np.array([0, 2, 1, 1, 0], np.int32)
FIRST = {"type": "convolution", "filters": 4, "size": 2, "stride": 2, "padding": 0}
VARIANTS = [
    [{"type": "convolution", "filters": 2, "size": 3, "stride": 2}, {"type": "relu"}],
    [{"type": "max_pool", "size": 2, "stride": 1}, {"type": "relu"}],
    [{"type": "batch_norm"}, {"type": "relu"}],
    [{"type": "dense", "units": 6}, {"type": "relu"}, {"type": "batch_norm"}, {"type": "maxout"}],
]
SMALL = {"dense": {"units": 4}, "convolution": {"filters": 2}, "local_response_norm": {"alpha": 1}}


@pytest.mark.parametrize(
    "layers", [*([{"type": kind, **SMALL.get(kind, {})}] for kind in LAYERS), *VARIANTS], ids=str
)
def test_every_layer_passes_the_gradient_check(layers, monkeypatch):
    # Few patches at a time, so that a convolution adds up several uneven pieces.
    monkeypatch.setattr(windows, "_PATCH_VALUES", 0)
    monkeypatch.setattr(windows, "_MIN_PATCHES", 7)
    assert full_gradient_error([FIRST, *layers, OUTPUT], softmax_cross_entropy, CODES) < 1e-6


def test_losses_have_their_textbook_values_and_gradients():
    scores, labels, weight = (
        X[:, :3].astype(float),
        np.eye(3, dtype=np.int32)[CODES],
        np.arange(5.0),
    )
    log_probabilities = special.log_expit(np.where(labels, scores, -scores))
    for loss, targets, expected in [
        (softmax_cross_entropy, CODES, -special.log_softmax(scores, 1)[range(5), CODES]),
        (sigmoid_cross_entropy, labels, -log_probabilities.sum(1)),
        (squared_error, np.float32(labels), ((scores - labels) ** 2).sum(1) / 2),
    ]:
        assert loss(scores, targets, weight, np.empty((5, 3))) == pytest.approx(weight @ expected)
        assert full_gradient_error([FIRST, OUTPUT], loss, targets) < 1e-6


def test_the_check_of_a_users_network_catches_a_wrong_derivative(monkeypatch):
    stack = LayerStack([FIRST, {"type": "tanh"}, OUTPUT], SHAPE)
    problem = TrainingProblem(stack, softmax_cross_entropy, lambda X, y: (X, y))
    block = Block(X, CODES, np.ones(5))
    assert check_gradient(problem, block, seed=0) < 1e-6
    monkeypatch.setattr(Tanh, "backward", lambda self, x, y, dy, workspace: dy)
    assert check_gradient(problem, block, seed=0) > 0.01


def test_alexnet_has_its_well_known_sizes():
    stack = LayerStack([*ALEXNET, {"type": "dense", "units": 1000}], (227, 227, 3))
    shapes = [layer.shape for layer in stack.layers]
    assert {(55, 55, 96), (27, 27, 256), (13, 13, 384), (6, 6, 256)} <= set(shapes)
    assert stack.size == 62_378_344


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([{"type": "convolutoin"}], "did you mean 'convolution'"),
        ([{"units": 3}], "no layer `type`"),
        ([{"type": "dense", "unit": 3}], "did you mean 'units'"),
        ([{"type": "dense", "units": 0}], "'units' should be greater"),
        ([OUTPUT, {"type": "max_pool"}], "cannot follow a dense layer"),
        ([{"type": "convolution", "size": 9, "padding": 0}], "exceeds its 7 × 6 input"),
        ([{"type": "maxout", "pieces": 3}], "4 inputs do not make 3 equal pieces"),
    ],
)
def test_a_bad_layer_is_explained(layers, message):
    with pytest.raises(ParameterError, match=message):
        LayerStack(layers, SHAPE)


def test_weights_that_do_not_match_the_layers_are_refused_on_loading():
    tree, arrays = flatten(network(FIRST, OUTPUT))
    with pytest.raises(DamagedModelError):
        restore(tree, {name: array[:-1] for name, array in arrays.items()})
