"""The operators that a model may use."""

import onnx

from boltsight.errors import InputError

OPSET = 18

#: Those for which ONNX Runtime's CUDA provider has a kernel at this opset. Any other would run on the CPU, with a copy
#: each way, and without a word.
CUDA_OPERATORS = frozenset(
    """
    Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Clip Concat Constant ConstantOfShape Conv Cos
    CumSum DepthToSpace Div Einsum Elu Equal Erf Exp Expand Flatten Floor Gather GatherElements GatherND Gemm
    GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual HardSigmoid Identity InstanceNormalization
    LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Min Mod Mul Neg Not Or Pad Pow
    PRelu Range Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu
    Reshape ScatterElements ScatterND Shape Sigmoid Sign Sin Slice Softmax Softplus Split Sqrt Squeeze Sub Sum Tanh
    Tile TopK Transpose Unsqueeze Where
    """.split()  # noqa: SIM905
)


def check_operators(model: onnx.ModelProto) -> None:
    if others := {node.op_type for node in model.graph.node if node.domain or node.op_type not in CUDA_OPERATORS}:
        raise InputError(f"the network uses {', '.join(sorted(others))}, which the CUDA provider is not known to run")
