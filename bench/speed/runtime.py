"""The same predictions in ONNX Runtime, on batches of similar lengths, with as many threads as PyTorch has.

ONNX Runtime              BERT in the fused operators that its optimiser for transformers aims at. The graph is written
                          here, so that no fusion is missed. For int8, its own dynamic quantisation follows.
ONNX Runtime, our export  the graph that `--task export` writes
"""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn

from minbert import Classifier, load
from minbert.bench.speed.workloads import MAX_LENGTH, Workload
from minbert.checkpoint.onnx import Padded, write_onnx
from minbert.fast.int8 import to_int8
from minbert.io import RunError
from minbert.tasks.finetuning.settings import BUILTIN

_TASK = BUILTIN["sst"][0]


def contender(work: Workload, folder: Path, device: torch.device, style: str) -> Callable[[int], object]:
    classifier, (part,) = Classifier(load(folder, device="cpu"), [_TASK]).eval(), work.parts
    graph, texts, encode = Padded(classifier, _TASK, words=False), part.rows.texts[0], classifier.model.tokenizer.encode
    file, int8, example = folder / f"{style}.onnx", work.precision == "int8", encode(texts[:3])
    if style.endswith("export"):
        if int8:
            to_int8(classifier.model, for_onnx=True)
        write_onnx(graph, example, file)
    else:
        onnx.save(fused_bert(classifier), file)
        if int8:
            logging.disable(logging.WARNING)
            quantize_dynamic(file, file, per_channel=True, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would spin into the next one's turn
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def logits(sentences: Any) -> Tensor:
        return torch.from_numpy(session.run(None, {name: x.numpy() for name, x in graph.inputs(sentences).items()})[0])

    if not (int8 or torch.allclose(logits(example), graph.expected(example)[0], atol=1e-3)):
        raise RunError(f"{style} gives other logits than minbert, so timing it would mean nothing")
    batches = [[texts[row] for row in rows] for rows in part.grouped]
    return lambda _: [logits(encode(batch, max_length=MAX_LENGTH)).softmax(-1).tolist() for batch in batches]


def fused_bert(classifier: Classifier) -> Any:
    model, nodes, weights = classifier.model, list[Any](), list[Any]()
    encoder, eps = model.encoder, model.config.layer_norm_eps
    assert encoder.types is not None and encoder.positions is not None and model.pooler is not None

    def node(kind: str, *inputs: Tensor | str, outputs: int = 1, **attributes: Any) -> Any:
        names, given = [f"{len(nodes)}.{n}" for n in range(outputs)], list[str]()
        for source in inputs:
            if isinstance(source, Tensor):
                given.append(f"w{len(weights)}")
                weights.append(numpy_helper.from_array(source.detach().contiguous().numpy(), given[-1]))
            else:
                given.append(source)
        domain = "" if onnx.defs.has(kind) and kind != "Attention" else "com.microsoft"
        nodes.append(helper.make_node(kind, given, names, names[0], domain=domain, **attributes))
        return names if outputs > 1 else names[0]

    def added(x: str, skip: str, layer: nn.Linear, norm: nn.LayerNorm) -> Any:
        product = node("MatMul", x, layer.weight.T)
        return node("SkipLayerNormalization", product, skip, norm.weight, norm.bias, layer.bias, epsilon=eps)

    names = "input_ids", "token_type_ids", "attention_mask"
    ids, types, mask = (node("Cast", name, to=onnx.TensorProto.INT32) for name in names)
    tables = encoder.words.weight, encoder.positions.weight, encoder.types.weight, *encoder.norm.parameters()
    x, lengths = node("EmbedLayerNormalization", ids, types, *tables, mask, outputs=2, epsilon=eps)
    block: Any
    for block in encoder.blocks:
        attention, mlp = block.attention, block.mlp
        heads = node("Attention", x, attention.qkv.weight.T, attention.qkv.bias, lengths, num_heads=attention.heads)
        x = added(heads, x, attention.out, block.attention_norm)
        x = added(node("BiasGelu", node("MatMul", x, mlp.up.weight.T), mlp.up.bias), x, mlp.down, block.output_norm)
    x = node("Tanh", node("Gemm", node("Gather", x, torch.tensor(0), axis=1), *model.pooler.parameters(), transB=1))
    x = node("Gemm", x, *classifier.head(_TASK).parameters(), transB=1)
    inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["batch", "sequence"]) for name in names]
    output = helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, ["batch", len(_TASK.labels)])
    versions = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(
        helper.make_graph(nodes, "bert", inputs, [output], weights), opset_imports=versions, ir_version=10
    )
