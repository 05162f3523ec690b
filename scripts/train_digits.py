"""Trains the demo's model on scikit-learn's digits, and writes it into the package with a few samples.

pip install scikit-learn && python -m scripts.train_digits
"""

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from fuseline.cli.demo import MODEL, SAMPLES

DARKEST = 16
SAMPLE_COUNT = 8


def to_onnx(classifier: MLPClassifier) -> ModelProto:
    nodes: list[NodeProto] = []
    weights: list[TensorProto] = []

    def append(operator: str, name: str, **constants: object) -> None:
        own = [
            numpy_helper.from_array(np.asarray(x, np.float32), f"{name}.{k}") for k, x in constants.items()
        ]
        inputs = [nodes[-1].name if nodes else "images", *(weight.name for weight in own)]
        nodes.append(helper.make_node(operator, inputs, [name], name))
        weights.extend(own)

    append("Flatten", "flatten")
    append("Div", "scale", darkest=DARKEST)
    for layer, (matrix, bias) in enumerate(zip(classifier.coefs_, classifier.intercepts_, strict=True), 1):
        append("MatMul", f"matmul{layer}", matrix=matrix)
        append("Add", f"bias{layer}", bias=bias)
        if layer < len(classifier.coefs_):
            append("Relu", f"relu{layer}")
    append("Softmax", "softmax")
    nodes[-1].output[0] = "probabilities"

    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, ["batch", 8, 8])
    probabilities = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(nodes, "digits", [images], [probabilities], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    seen, unseen, seen_labels, unseen_labels = train_test_split(pixels, labels, test_size=0.2, random_state=0)
    classifier = MLPClassifier((64, 32), max_iter=500, random_state=0).fit(seen / DARKEST, seen_labels)
    print(
        f"Accuracy on {len(unseen)} held-out images: {classifier.score(unseen / DARKEST, unseen_labels):.1%}"
    )

    onnx.save(to_onnx(classifier), MODEL)
    # The first held-out image of each digit, whether or not the model gets it right.
    chosen = np.unique(unseen_labels, return_index=True)[1][:SAMPLE_COUNT]
    np.savez(SAMPLES, images=unseen[chosen].reshape(-1, 8, 8).astype(np.uint8), labels=unseen_labels[chosen])


if __name__ == "__main__":
    main()
