import numpy as np

from refgraph.semantics import shapes, table
from tests.operators.breaks import node

M = np.ones((2, 2), np.float32)
ATTENTION = ("scaled_dot_product_attention", "_scaled_dot_product_flash_attention_for_cpu")
BATCH, RATES = "_native_batch_norm_legit", {"momentum": 0.5, "eps": 0.0}
POOLS = "max_pool2d_with_indices max_pool3d_with_indices avg_pool1d avg_pool2d avg_pool3d"
ADAPTIVE = "adaptive_avg_pool1d _adaptive_avg_pool2d _adaptive_avg_pool3d"


def aten(name, *inputs, **attributes):
    return node(name, *inputs, domain="aten", **attributes)


def by_axes(name, *inputs, key="dim", listed=False, **attributes):
    """The cases for an axis that does not exist and, in a list, for one that is repeated."""
    operator = table.lookup("aten", name, 1)
    wrong = {shapes.AXIS: (9,), shapes.DISTINCT_AXES: (0, 0)} if listed else {shapes.AXIS: 9}
    return {
        operator.label(rule): aten(name, *inputs, **attributes, **{key: axes})
        for rule, axes in wrong.items()
    }


def each(names, **options):
    return {k: case for name in names.split() for k, case in by_axes(name, M, **options).items()}


def scattering(name, *source, **attributes):
    return by_axes(name, M, [[0]], *source, **attributes) | {
        f"{name}.C{number}": aten(name, M, index, *source, dim=0, **attributes)
        for number, index in ((2, [[-1]]), (3, [0]), (4, [[2]]))
    }


def transforming(name, x, **attributes):
    cases = by_axes(name, x, listed=True, normalization=0, **attributes)
    return cases | {f"{name}.C3": aten(name, x, dim=(0,), normalization=3, **attributes)}


BREAKS = {
    "div.Tensor_mode.C1": aten("div.Tensor_mode", M, M, rounding_mode="up"),
    "div.Scalar_mode.C1": aten("div.Scalar_mode", M, other=2, rounding_mode="up"),
    # Views
    "copy.C1": aten("copy", [1.0], M),
    "expand.C1": aten("expand", M, size=(2,)),
    "expand.C2": aten("expand", M, size=(2, 1)),
    "repeat.C1": aten("repeat", M, repeats=(2,)),
    "slice.Tensor.C2": aten("slice.Tensor", M, step=-1),
    "diagonal.C1": aten("diagonal", M, dim1=2),
    "diagonal.C2": aten("diagonal", M, dim1=1),
    "unfold.C1": aten("unfold", M, dimension=2, size=1, step=1),
    "unfold.C2": aten("unfold", M, dimension=0, size=3, step=1),
    "as_strided.C1": aten("as_strided", M, size=(2,), stride=(-1,)),
    **by_axes("permute", M, key="dims", listed=True),
    **by_axes("flip", M, key="dims", listed=True),
    **by_axes("squeeze.dims", M, listed=True),
    **by_axes("squeeze.dim", M),
    **by_axes("unsqueeze", M),
    **by_axes("select.int", M, index=0),
    **by_axes("slice.Tensor", M),
    **by_axes("split_with_sizes", M, split_sizes=(2,)),
    **by_axes("cat", M, M),
    # Elements
    "atan2.C1": aten("atan2", M, [1.0, 2.0, 3.0]),
    **by_axes("_softmax", M, half_to_float=0),
    **by_axes("_log_softmax", M, half_to_float=0),
    # Padding
    "constant_pad_nd.C1": aten("constant_pad_nd", M, pad=(1,)),
    **{
        f"{kind}_pad{count}d.C1": aten(f"{kind}_pad{count}d", M, padding=(1,))
        for kind in ("reflection", "replication")
        for count in (1, 2, 3)
    },
    # Indexing and scattering
    **by_axes("index_select", M, [0]),
    **by_axes("gather", M, [[0]]),
    "index_select.C2": aten("index_select", M, [-1], dim=0),
    "gather.C2": aten("gather", M, [[-1]], dim=0),
    "embedding.C1": aten("embedding", M, [-1]),
    "index.Tensor.C1": aten("index.Tensor", M, [True]),
    "index.Tensor.C2": aten("index.Tensor", M, [0, 1], [0, 1, 1]),
    "_embedding_bag.C1": aten("_embedding_bag", M, [-1], [0]),
    "_embedding_bag.C2": aten("_embedding_bag", M, [1], [0], mode=3),
    "index_put.C1": aten("index_put", M, 1.0, [0], [0], [0]),
    "index_put.C2": aten("index_put", M, 1.0, [0, 1], [0, 1, 1]),
    "index_put.C3": aten("index_put", M, M, [0]),
    "index_put.C4": aten("index_put", M, 1.0, [2]),
    **scattering("scatter.src", M),
    **scattering("scatter.value", value=1),
    **scattering("scatter_add", M),
    **scattering("scatter_reduce.two", M, reduce="sum"),
    "scatter_reduce.two.C5": aten("scatter_reduce.two", M, [[0]], M, dim=0, reduce="add"),
    **by_axes("slice_scatter", M, M),
    **by_axes("select_scatter", M, M[0], index=0),
    "slice_scatter.C2": aten("slice_scatter", M, M, start=1),
    "select_scatter.C2": aten("select_scatter", M, M, dim=0, index=0),
    "masked_scatter.C1": aten("masked_scatter", M, [True] * 3, M),
    # Making tensors
    "arange.start_step.C1": aten("arange.start_step", start=1, end=0),
    "native_dropout.C1": aten("native_dropout", M, p=2.0),
    # Reductions and ordering
    **each("sum.dim_IntList mean.dim var.correction var.dim amax amin any.dims", listed=True),
    **by_axes("var_mean.correction", M, listed=True, outputs=2),
    **each("prod.dim_int cumsum cumprod any.dim argmax argmin sort sort.stable"),
    **each("max.dim min.dim", outputs=2),
    **by_axes("linalg_vector_norm", M, listed=True),
    **by_axes("topk", M, k=1),
    # Products
    "mm.C1": aten("mm", M, M[0]),
    "bmm.C1": aten("bmm", M, M),
    "addmm.C1": aten("addmm", M, M, M[0]),
    "addmm.C2": aten("addmm", M[None], M, M),
    **{f"{name}.C1": aten(name, M[0], M, M) for name in ATTENTION},
    **{f"{name}.C2": aten(name, M, M, M, dropout_p=0.5) for name in ATTENTION},
    "_cdist_forward.C1": aten("_cdist_forward", M, M[0], p=1.0),
    "_cdist_forward.C2": aten("_cdist_forward", M, M, p=-1.0),
    "_pdist_forward.C1": aten("_pdist_forward", M[0]),
    "_pdist_forward.C2": aten("_pdist_forward", M, p=-1.0),
    # Normalisation
    "native_layer_norm.C1": aten("native_layer_norm", M, normalized_shape=(3,), eps=0.0),
    "rms_norm.C1": aten("rms_norm", M, normalized_shape=(3,)),
    "native_group_norm.C1": aten("native_group_norm", M[0], N=2, C=1, HxW=1, group=1, eps=0.0),
    "native_group_norm.C2": aten("native_group_norm", M, N=2, C=2, HxW=1, group=3, eps=0.0),
    f"{BATCH}_no_training.C1": aten(f"{BATCH}_no_training", *[M[0]] * 5, **RATES),
    f"{BATCH}_functional.C1": aten(f"{BATCH}_functional", *[M[0]] * 5, training=1, **RATES),
    f"{BATCH}.no_stats.C1": aten(f"{BATCH}.no_stats", M[0], training=1, **RATES),
    f"{BATCH}.no_stats.C2": aten(f"{BATCH}.no_stats", M, training=0, **RATES),
    # Images
    **{f"{name}.C1": aten(name, M[0], kernel_size=(1,)) for name in POOLS.split()},
    **{f"{name}.C1": aten(name, M[0], output_size=(1,)) for name in ADAPTIVE.split()},
    **{f"upsample_nearest{n}d.vec.C1": aten(f"upsample_nearest{n}d.vec", M) for n in (1, 2, 3)},
    **{
        f"upsample_{kind}.vec.C1": aten(f"upsample_{kind}.vec", M, align_corners=0)
        for kind in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")
    },
    "grid_sampler_2d.C1": aten(
        "grid_sampler_2d", M, M, interpolation_mode=3, padding_mode=0, align_corners=0
    ),
    # Fourier transforms
    "view_as_complex.C1": aten("view_as_complex", [1.0]),
    **transforming("_fft_r2c", M, onesided=1),
    **transforming("_fft_c2c", M.astype(np.complex64), forward=1),
    **transforming("_fft_c2r", M.astype(np.complex64), last_dim_size=2),
    # Sizes
    **by_axes("sym_size.int", M),
    "_assert_scalar.C1": aten("_assert_scalar", x=0, assert_msg="no"),
    "_assert_async.msg.C1": aten("_assert_async.msg", [0.0], assert_msg="no"),
    "sym_constrain_range.C1": aten("sym_constrain_range", size=5, max=4),
    "sym_constrain_range_for_size.C1": aten("sym_constrain_range_for_size", size=-1, min=0),
    "_assert_tensor_metadata.C1": aten("_assert_tensor_metadata", M, size=(2, 3)),
}
