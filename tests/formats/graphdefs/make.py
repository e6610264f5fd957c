"""Writes the GraphDefs beside it, with what TensorFlow computes from them. It needs TensorFlow, as nothing else does:

    python -m venv /tmp/tf && /tmp/tf/bin/pip install tensorflow-cpu && /tmp/tf/bin/python make.py

The files were written by TensorFlow 2.22.1 and Keras 3.16.0.
"""

from pathlib import Path

import numpy as np

HERE, RANDOM = Path(__file__).parent, np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype("float32")


def write(name, graph, inputs, outputs, feed, as_text=False):
    """The expected outputs come from a session that runs the graph as it is written."""
    for node in graph.node:
        node.ClearField("experimental_debug_info")
    graph.ClearField("debug_info")  # it has the paths of this script and its libraries
    tf.io.write_graph(graph, str(HERE), f"{name}.pbtxt" if as_text else f"{name}.pb", as_text=as_text)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph, name="")
        results = session.run(outputs, dict(zip(inputs, feed, strict=True)))
    arrays = {f"input{n}": x for n, x in enumerate(feed)} | {f"output{n}": y for n, y in enumerate(results)}
    np.savez_compressed(HERE / f"{name}.npz", **arrays)


def from_keras(name, model, *feed):
    model.set_weights(
        [np.abs(normal(*w.shape)) + 0.5 if "variance" in w.path else normal(*w.shape) / 3 for w in model.weights]
    )
    specs = [tf.TensorSpec(x.shape, x.dtype, x.name) for x in model.inputs]
    traced = tf.function(lambda *x: model(list(x) if x[1:] else x[0], training=False)).get_concrete_function(*specs)
    frozen = convert_variables_to_constants_v2(traced)
    write(name, frozen.graph.as_graph_def(), [x.name for x in frozen.inputs], [y.name for y in frozen.outputs], feed)


def from_session(name, build, shapes, feed, as_text=False):
    """In the manner of TensorFlow 1, with placeholders and variables."""
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        inputs = [
            tf.compat.v1.placeholder(x.dtype, shape, f"x{n}")
            for n, (x, shape) in enumerate(zip(feed, shapes, strict=True))
        ]
        outputs = [tf.identity(y, f"y{n}") for n, y in enumerate(build(*inputs))]
        session.run(tf.compat.v1.global_variables_initializer())
        frozen = tf.compat.v1.graph_util.convert_variables_to_constants(
            session, graph.as_graph_def(), [y.op.name for y in outputs]
        )
    write(name, frozen, [x.name for x in inputs], [y.name for y in outputs], feed, as_text)


def variable(name, *shape):
    return tf.compat.v1.Variable(normal(*shape) / 3, name=name, use_resource=False)


def inception():
    x = keras.Input((11, 10, 3), name="image")
    h = layers.Conv2D(6, 3, 2, "same", activation="relu", name="stem")(x)
    towers = [
        layers.Conv2D(3, 1, activation="relu")(h),
        layers.Conv2D(4, (1, 3), padding="same", activation="relu")(layers.Conv2D(2, 1, activation="relu")(h)),
        layers.Conv2D(2, 1, activation="relu")(layers.MaxPool2D(3, 1, "same")(h)),
    ]
    h = layers.Flatten()(layers.AvgPool2D(2, padding="same")(layers.Concatenate()(towers)))
    return keras.Model(x, layers.Dense(5, activation="softmax")(layers.Dropout(0.5)(h)))


def mobile():
    x = keras.Input((None, None, 3), name="image")
    h = layers.Conv2D(4, 3, 2, use_bias=False)(layers.ZeroPadding2D(((0, 1), (0, 1)))(layers.Rescaling(0.5, -1)(x)))
    h = skip = layers.ReLU(6)(layers.BatchNormalization()(h))
    h = layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2, activation="silu")(h)
    gate = layers.Conv2D(8, 1, activation="hard_sigmoid")(layers.GlobalAvgPool2D(keepdims=True)(h))
    h = layers.Conv2D(4, 3, padding="same", groups=2)(layers.Multiply()([h, gate]))
    h = layers.SeparableConv2D(4, 3, 2, "same")(layers.LeakyReLU(0.1)(layers.Add()([h, skip])))
    images = layers.Conv2DTranspose(2, 3, 2, "same")(h), layers.UpSampling2D(interpolation="bilinear")(h)
    return keras.Model(
        x, [layers.Dense(3)(layers.GlobalMaxPool2D()(h)), layers.Concatenate()([*images, layers.UpSampling2D()(h)])]
    )


def towers():
    numbers, words = keras.Input((5,), name="numbers"), keras.Input((7,), dtype="int32", name="words")
    a = layers.LayerNormalization()(layers.Dense(4, activation="gelu")(layers.BatchNormalization(scale=False)(numbers)))
    text = layers.Conv1D(4, 3, padding="causal", dilation_rate=2, activation="tanh")(layers.Embedding(9, 3)(words))
    b = layers.GlobalAvgPool1D()(layers.Dense(4, activation="elu")(layers.MaxPool1D()(text)))
    merges = (layers.Add, layers.Subtract, layers.Multiply, layers.Average, layers.Maximum, layers.Minimum)
    merged = [*(merge()([a, b]) for merge in merges), layers.Dot(1, normalize=True)([a, b])]
    return keras.Model([numbers, words], layers.Dense(1, activation="sigmoid")(layers.Concatenate()(merged)))


def attending():
    x = keras.Input((5, 4), name="series")
    h = layers.BatchNormalization(center=False)(x)
    h = layers.MultiHeadAttention(2, 3)(h, h, use_causal_mask=True)
    h = layers.Lambda(lambda own: tf.linalg.band_part(own, 1, 2))(h)
    return keras.Model(x, layers.BatchNormalization(center=False, scale=False)(h))


def classic(x):
    h = tf.nn.bias_add(
        tf.nn.conv2d(x - [0.1, 0.2, 0.3], variable("conv/weights", 3, 3, 3, 6), 2, "SAME"), variable("conv/bias", 6)
    )
    statistics = (
        variable("norm/mean", 6),
        tf.compat.v1.Variable(normal(6) ** 2 + 0.5, name="norm/variance", use_resource=False),
    )
    h = tf.compat.v1.nn.fused_batch_norm(
        h, variable("norm/gamma", 6), variable("norm/beta", 6), *statistics, is_training=False
    )[0]
    h = tf.nn.lrn(tf.nn.relu(h), 2, 1.5, 0.3, 0.75)
    side = tf.nn.conv2d(h, variable("side/weights", 2, 2, 6, 2), 2, [[0, 0], [1, 0], [0, 1], [0, 0]])
    h = tf.raw_ops.Concat(
        concat_dim=3, values=[tf.nn.max_pool2d(h, 3, 2, "SAME"), tf.nn.avg_pool2d(h, 3, 2, "SAME"), side]
    )
    logits = tf.matmul(tf.reshape(h, [1, -1]), variable("fc/weights", 4, 56), transpose_b=True) + variable("fc/bias", 4)
    return [tf.identity(logits, "logits")]


def concats(a, b):
    last = tf.raw_ops.Sub(x=tf.raw_ops.Rank(input=a), y=1)
    return [
        tf.raw_ops.Concat(concat_dim=1, values=[a, b, a]),
        tf.raw_ops.ConcatV2(values=[a, b], axis=last),
        tf.raw_ops.ConcatV2(values=[b, a], axis=tf.constant(-3, tf.int64)),
        tf.add_n([a, b, a * [1.0, 2.0, 3.0]]),
    ]


def assorted(x, ids):
    raw, shape, other = tf.raw_ops, tf.shape(x), x[:, :1]
    positive, rows = tf.abs(x) + 0.5, x[:, 0]
    unary = (tf.math.ceil, tf.cos, tf.math.erf, tf.exp, tf.floor, tf.negative, tf.round, tf.nn.selu, tf.sign, tf.sin)
    unary += (tf.nn.softplus, tf.nn.softsign, tf.square, tf.stop_gradient, tf.nn.log_softmax, tf.nn.relu6)
    tests = (tf.equal, tf.not_equal, tf.less, tf.less_equal, tf.greater, tf.greater_equal)
    resizes = [
        resize(images=x, size=size, **options)
        for resize in (raw.ResizeBilinear, raw.ResizeNearestNeighbor)
        for options in ({}, {"align_corners": True}, {"half_pixel_centers": True})
        for size in ((6, 8), (2, 7))
    ]
    return [
        *(function(x) for function in unary),
        *(function(positive) for function in (tf.math.log, tf.sqrt, tf.math.rsqrt, tf.math.reciprocal)),
        *(test(x, other) for test in tests),
        *resizes,
        raw.Add(x=raw.Div(x=x, y=positive), y=positive**other),
        tf.where(((x > 0) & (other > 0)) | ~(x > -1), x, other),
        tf.stack([ids // 2, ids % 3, raw.Div(x=ids, y=2)], -1),
        *(reduce(x, [1, -1]) for reduce in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min)),
        tf.math.squared_difference(x, other),
        tf.nn.convolution(x, normal(2, 3, 2, 3), padding="SAME", dilations=(3, 2)),
        tf.nn.conv2d(x, normal(2, 3, 2, 3), 1, "SAME", dilations=(3, 2)),
        tf.argmax(x, 1, tf.int32),
        tf.argmin(x, -1),
        x[..., None, ::-1, 1],
        x[1:, -1, None, 3:0:-2],
        tf.slice(x, [0, 1, 0, 0], [-1, 2, shape[2] - 1, -1]),
        tf.reshape(x, [shape[0] * shape[1], tf.reduce_prod(shape[2:])]),
        tf.fill([shape[0], 2], 1.5) * tf.cast(tf.size(x), tf.float32),
        tf.broadcast_to(tf.range(shape[0]), [2, shape[0]]),
        tf.tile(rows, [2, 1, 3]),
        tf.transpose(x, [2, 0, 3, 1]),
        *(tf.pad(x, [[0, 0], [1, 2], [2, 0], [0, 1]], mode, 2) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")),
        tf.concat(tf.split(x, [1, -1], 2)[::-1] + tf.split(x, 2, 2), 2),
        tf.stack(tf.unstack(x, axis=1)[::-1], 3),
        tf.gather(x, [[3, 0], [1, 1]], axis=2),
        raw.Gather(params=normal(8, 2), indices=tf.abs(ids)),
        raw.BatchMatMul(x=rows, y=rows, adj_x=True),
        tf.einsum("nij,nkj->nik", rows, rows),
        raw.IdentityN(input=[x, tf.compat.v1.placeholder_with_default(2.0, ())])[1] * rows,
        tf.nn.conv2d_transpose(x, normal(2, 3, 3, 2), [shape[0], 7, 9, 3], 2, "VALID"),
        *(
            norm(x=x, scale=normal(2), offset=normal(2), mean=normal(2), variance=normal(2) ** 2, is_training=False)[0]
            for norm in (raw.FusedBatchNorm, raw.FusedBatchNormV2)
        ),
        tf.cast(x, tf.float16) * tf.constant([1.5, 2.0], tf.float16),
    ]


if __name__ == "__main__":
    import keras
    import tensorflow as tf
    from keras import layers
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    from_keras("inception", inception(), normal(2, 11, 10, 3))
    from_keras("mobile", mobile(), normal(2, 13, 10, 3))
    from_keras("towers", towers(), normal(3, 5), RANDOM.integers(9, size=(3, 7), dtype="int32"))
    from_session("classic", classic, [(1, 8, 7, 3)], [normal(1, 8, 7, 3)])
    from_session("concats", concats, [(None, 2, 3)] * 2, [normal(2, 2, 3), normal(2, 2, 3)], as_text=True)
    from_session(
        "assorted", assorted, [(None, 3, 4, 2), (None,)], [2 * normal(2, 3, 4, 2), np.arange(-7, 8, dtype="int32")]
    )
    from_keras("attending", attending(), normal(3, 5, 4))
