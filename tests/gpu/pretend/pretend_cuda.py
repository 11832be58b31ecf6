"""A pretend CUDA device, on which the GPU path runs with real values on a machine that has no GPU.

A tensor on it reports the device cuda:0, so torch's CUDA rules for autocast and every CUDA branch
of asrtune, accelerate and transformers apply. Its values are computed on the CPU. It refuses mixed
devices, CPU generators and .numpy(), as CUDA does, and it counts operators and waits of the host.
It cannot show speed, memory or the faults of a real kernel.

`install` changes torch for good. sitecustomize.py, beside this file, calls it.
"""

import math
import os
import sys
import types
from collections import Counter
from contextlib import contextmanager
from functools import cache

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten, CUDA, CPU = torch.ops.aten, torch.device("cuda", 0), torch.device("cpu")
NAME, MEMORY = "pretend GPU", 80 << 30
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# A GPU sums these in fp32 too, and most CPUs are many times slower at them in half precision.
PRODUCTS, HALF = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm}, (torch.bfloat16, torch.float16)
CTC = {aten._ctc_loss, aten._ctc_loss_backward}  # their kernels copy the lengths with a wait
FREE = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided,
        aten._unsafe_view, aten.lift_fresh, aten.detach_, aten._local_scalar_dense}  # fmt: skip
READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Tally:
    def __init__(self):
        self.ops = Counter()  # by name, without views and allocations, which launch nothing
        self.waits = Counter()  # by kind, and by the line of asrtune that waited
        self.weight_casts = Counter()  # by line
        self.convolutions = Counter()  # by the shape of the input


_tallies = []


@contextmanager
def counting():
    _tallies.append(tally := Tally())
    try:
        yield tally
    finally:
        _tallies.remove(tally)


def _place():
    frame = sys._getframe()
    while frame and "/asrtune/" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame and f"{frame.f_code.co_filename.split('/asrtune/')[-1]}:{frame.f_lineno}"


def _count(what, key):
    for tally in _tallies:
        getattr(tally, what)[key] += 1


def _wait(kind):
    if Graph.recording:
        raise RuntimeError(f"operation not permitted when stream is capturing: {kind}")
    if _tallies:
        _count("waits", f"{kind} {_place()}")


def tree_leaves(value):
    """This and `tree_map` are torch's, for plain containers alone, and several times faster."""
    if not isinstance(value, list | tuple | dict):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return [leaf for item in items for leaf in tree_leaves(item)]


def tree_map(function, value):
    if isinstance(value, dict):
        return {key: tree_map(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)([tree_map(function, item) for item in value])
    return function(value)


@cache
def _is_composite(func):
    return torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd")


class Graph:
    """A CUDA graph, which runs the recorded operators again on the same memory."""

    recording = None

    def __init__(self):
        self._calls, self._overwritten = [], []

    @contextmanager
    def record(self, pool=None, capture_error_mode=None):
        """Recording changes no tensor on a GPU, so what it changes here is put back."""
        Graph.recording = self
        try:
            yield
        finally:
            Graph.recording = None
            while self._overwritten:
                torch.Tensor.copy_(*self._overwritten.pop())

    def call(self, func, args, kwargs):
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return _on_host(func, args, kwargs)
        written = args[0] if func._schema.is_mutable else []
        self._overwritten += [(x.data, x.clone()) for x in tree_leaves(written)]
        result = _on_host(func, args, kwargs)
        self._calls.append((func, args, kwargs, result))
        return result

    def replay(self):
        _count("ops", "graph")
        for func, args, kwargs, result in self._calls:
            anew = _on_host(func, args, kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(anew), strict=True):
                if isinstance(old, torch.Tensor) and new is not old:
                    old.copy_(new)

    def pool(self):
        return None


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        self = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=CUDA
        )
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()

    def untyped_storage(self):
        return self.host.untyped_storage()

    def data_ptr(self):
        return self.host.data_ptr()

    def __reduce_ex__(self, protocol):  # as if loaded with map_location="cpu"
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __repr__(self):
        return f"OnGpu({self.host})"


def _check(func, args, kwargs):
    """As CUDA does: a CPU tensor may be a scalar operand or an index, and nothing else."""
    op = func.overloadpacket
    given = zip((a.name for a in func._schema.arguments), args, strict=False)
    for name, value in [*given, *kwargs.items()]:
        for x in tree_leaves(value):
            if isinstance(x, torch.Generator) and x.device.type == "cpu":
                raise RuntimeError(f"Expected a 'cuda' device type for generator, in {func}")
            if not isinstance(x, torch.Tensor) or (op in CTC and name.endswith("_lengths")):
                continue
            if op in INDEXING and name == "indices":
                if x.dtype == torch.bool and x.is_cuda:
                    _wait("mask")
                elif not x.is_cuda:
                    _wait("index")
            elif not x.is_cuda:
                is_written = x is args[0] and func._schema.is_mutable
                takes_scalar = torch.Tag.pointwise in func.tags or name in ("value", "values")
                if x.ndim or is_written or not (takes_scalar or "_foreach_" in op.__name__):
                    raise RuntimeError(f"Expected all tensors on one device: {name} of {func}")


def _observe(func, args, kwargs, on_gpu):
    """Check and count an operator that involves the device."""
    op = func.overloadpacket
    if op in (aten._to_copy, aten.copy_):
        source = args[op is aten.copy_]
        if source.is_cuda != on_gpu and not (kwargs.get("non_blocking") or any(args[2:])):
            _wait("upload" if on_gpu else "read")
        if op is aten._to_copy and isinstance(source, torch.nn.Parameter):
            _count("weight_casts", _place())
    elif any(isinstance(x, OnGpu) for x in tree_leaves((args, kwargs))):
        _check(func, args, kwargs)
        if op in CTC or (READS & set(func.tags) and op not in INDEXING):
            _wait(op.__name__)
    if not (func.is_view or op in FREE or torch.Tag.inplace_view in func.tags):
        _count("ops", op.__name__)
    if op is aten.convolution:
        _count("convolutions", args[0].shape)


def _on_host(func, args, kwargs):
    """A CPU lacks FlashAttention, and the softmax that takes half precision and gives fp32."""
    op = func.overloadpacket
    if func.namespace == "torch_attn":
        return (_varlen if op.__name__ == "_varlen_attn" else _varlen_backward)(*args)
    if op in PRODUCTS and func._overloadname == "default" and args[0].dtype in HALF:
        assert len({x.dtype for x in args if isinstance(x, torch.Tensor)}) == 1, "mixed precisions"
        widened = (x.float() if isinstance(x, torch.Tensor) else x for x in args)
        return func(*widened, **kwargs).to(args[0].dtype)
    if op in (aten._softmax, aten._log_softmax) and args[2]:
        return func(args[0].float(), args[1], False)
    if op in (aten._softmax_backward_data, aten._log_softmax_backward_data):
        return func(*args[:3], args[0].dtype).to(args[3])
    return func(*args, **kwargs)


def _sequences(starts, longest, *tensors):
    """Split (frames, heads, ...) into the sequences' (1, heads, length, ...)."""
    lengths = starts.diff().tolist()
    assert starts.dtype == torch.int32 and 0 < min(lengths) <= max(lengths) <= longest
    return zip(*(x[None].transpose(1, 2).split(lengths, 2) for x in tensors), strict=True)


def _joined(results):
    return tuple(
        torch.cat(parts, 2)[0].transpose(0, 1).contiguous() for parts in zip(*results, strict=True)
    )


def _varlen(q, k, v, starts_q, starts_k, max_q, max_k, causal, scale, *_):
    assert q.dtype == k.dtype == v.dtype != torch.float32 and q.shape[2] % 8 == 0
    pairs = zip(_sequences(starts_q, max_q, q), _sequences(starts_k, max_k, k, v), strict=True)
    attend = aten._scaled_dot_product_flash_attention_for_cpu
    return *_joined(attend(*a, *b, 0.0, causal, scale=scale) for a, b in pairs), torch.zeros(2)


def _varlen_backward(outer, q, k, v, out, sums, starts_q, starts_k, max_q, max_k, causal, *rest):
    own, source = (
        _sequences(starts_q, max_q, outer, q, out, sums),
        _sequences(starts_k, max_k, k, v),
    )
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
    pairs = zip(own, source, strict=True)
    return _joined(backward(*a[:2], *b, *a[2:], 0.0, causal, scale=rest[1]) for a, b in pairs)


def _run(func, args, kwargs):
    op = func.overloadpacket
    target = next((x for x in (*args, *kwargs.values()) if isinstance(x, torch.device)), None)
    inputs = {id(x.host): x for x in tree_leaves((args, kwargs)) if isinstance(x, OnGpu)}
    on_gpu = target.type == "cuda" if target else bool(inputs)
    if not (inputs or on_gpu):
        return func(*args, **kwargs)
    if _is_composite(func):
        if op is aten.scaled_dot_product_attention:
            return _attention(*args, **kwargs)
        with _Mode():  # under inference_mode, operators arrive whole
            return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    if op in (aten._use_cudnn_ctc_loss, aten._use_miopen_ctc_loss):
        return False
    if op is aten.empty and math.prod(args[0]) > MEMORY:
        raise torch.OutOfMemoryError
    on_gpu = args[0].is_cuda if op is aten.copy_ else on_gpu
    _observe(func, args, kwargs, on_gpu)
    a, k = tree_map(lambda x: x.host if isinstance(x, OnGpu) else x, (args, kwargs))
    call = Graph.recording.call if Graph.recording else _on_host
    result = call(func, a, k | ({"device": CPU} if target else {}))
    if torch.Tag.inplace_view in func.tags:  # the wrapper's own shape follows
        with torch.utils._mode_utils.no_dispatch():
            torch._C._set_meta_in_tls_dispatch_include(True)
            try:
                func(*args, **kwargs)
            finally:
                torch._C._set_meta_in_tls_dispatch_include(False)

    def wrap(x):
        if not (isinstance(x, torch.Tensor) and on_gpu):
            return x
        if func._schema.is_mutable and id(x) in inputs:
            return inputs[id(x)]
        with torch.inference_mode(args[0].is_inference() if func.is_view else x.is_inference()):
            return OnGpu(x)

    return tree_map(wrap, result)


class _Mode(TorchDispatchMode):
    """For the calls that make a tensor on the device from none."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


def _attention(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, **options):
    """One fused operator, with CUDA's demands on the mask. Dropout is left out."""
    mask, group = attn_mask, q.shape[1] // k.shape[1]
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=q.dtype).masked_fill(~mask, -torch.inf)
    if mask is not None and (mask.dtype != q.dtype or not mask.is_cuda):
        raise RuntimeError(f"invalid bias: {mask.dtype} on {mask.device}, query {q.dtype}")
    if group > 1:
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    if mask is not None and mask.requires_grad:
        return aten._scaled_dot_product_attention_math(q, k, v, mask, scale=options.get("scale"))[0]
    return aten._scaled_dot_product_flash_attention_for_cpu(
        q, k, v, 0.0, is_causal, attn_mask=mask, scale=options.get("scale")
    )[0]


_kept = []


def install():
    """PRETEND_CAPABILITY is the card's compute capability. Below 8.0, asrtune chooses fp16."""
    from torch.optim import optimizer
    from torch.utils import _foreach_utils

    torch._C._ensureCUDADeviceGuardSet()  # as FakeTensorMode does
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_swap_module_params_on_conversion(True)  # keeps tied weights tied
    torch.backends.cudnn.enabled = False
    major, minor = map(int, os.environ.get("PRETEND_CAPABILITY", "9.0").split("."))
    card = types.SimpleNamespace(major=major, minor=minor, name=NAME, total_memory=MEMORY)
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": NAME,
        "get_device_properties": card,
        "get_device_capability": (major, minor),
        "mem_get_info": (card.total_memory,) * 2,
        "get_rng_state": torch.zeros(1),
    }
    quiet = ["_lazy_init", "set_device", "synchronize", "set_rng_state", "reset_peak_memory_stats"]
    quiet += ["_exchange_device", "_maybe_exchange_device"]
    general = {
        "current_accelerator": torch.device("cuda"),
        "is_available": True,
        "current_device_index": 0,
        "set_device_index": None,
        "current_stream": types.SimpleNamespace(is_capturing=lambda: False),
    }
    for module, table in [
        (torch.cuda, answers | dict.fromkeys(quiet)),
        (torch.accelerator, general),
    ]:
        for name, answer in table.items():
            setattr(module, name, lambda *_, answer=answer, **__: answer)
    for module in (optimizer, _foreach_utils):
        module._foreach_supported_types.append(OnGpu)
    torch.cuda.is_current_stream_capturing = lambda: bool(Graph.recording)
    torch.cuda.CUDAGraph, torch.cuda.graph = Graph, Graph.record
    torch.Tensor.pin_memory = lambda tensor: tensor.clone()
    library = torch.library.Library("aten", "IMPL")
    library.impl("scaled_dot_product_attention", _attention, "AutogradCUDA")
    _kept.extend([library, _Mode().__enter__()])
