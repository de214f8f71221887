"""Simulated CUDA GPUs that compute on the CPU, with real values.

A `SimTensor` is a wrapper subclass whose device really is "cuda:N" for torch's C++, so CUDA's own
autocast lists, GradScaler, fused-optimizer grouping and every `device.type == "cuda"` branch run.
Mixing devices, a generator of the wrong device and `.numpy()` raise, as on a GPU. Waits for the
GPU are counted in `SYNCS`. It patches torch for good, so give it a process of its own:

    scripts/test -m gpu       # the tests install it where there is no GPU
    simulated_gpu.install()   # in a script

Needs torch's usual Linux (CUDA) build, and no GPU. Not simulated: CUDA's kernels (rounding,
atomics, waits inside a kernel's host code), cuDNN, torch.compile, memory limits, worker processes.
"""

import collections
import contextlib
import sys
import types
import warnings
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

aten, CPU, RealGenerator = torch.ops.aten, torch.device("cpu"), torch.Generator
SYNCS = collections.Counter()  # (what, "file:line" in skautkc) -> count
OPS = collections.Counter()  # operations on the GPU, views left out
STATE = types.SimpleNamespace(current=0, count=2, warn=False, total=16 * 2**30, installed=False)
_LIVE, _GENERATORS, _DEFAULTS = weakref.WeakValueDictionary(), {}, {}
_WAITS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "bincount"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


def _sync(what):
    frame = sys._getframe()
    while frame and "/skautkc/" not in frame.f_code.co_filename:
        frame = frame.f_back
    where = frame and f"{frame.f_code.co_filename.split('/skautkc/')[-1]}:{frame.f_lineno}"
    SYNCS[what, where] += 1
    if STATE.warn:
        warnings.warn("called a synchronizing CUDA operation", stacklevel=2)


def _indexed(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", STATE.current)
    return device


class SimTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner, device):
        self = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, strides=inner.stride(), storage_offset=inner.storage_offset(),
            dtype=inner.dtype, device=device,
        )  # fmt: skip
        self.inner = inner
        _LIVE[id(inner)] = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, *, force=False):
        if force:
            return self.detach().cpu().numpy()
        raise TypeError(f"can't convert {self.device} device type tensor to numpy.")

    def __reduce_ex__(self, protocol):
        return _unpickle, (self.inner, self.device, self.requires_grad, dict(vars(self)))

    def __repr__(self):
        return f"SimTensor({self.inner}, device={self.device})"


def _unpickle(inner, device, requires_grad, attributes):
    if device.index >= torch.cuda.device_count():
        raise RuntimeError("Attempting to deserialize object on a CUDA device that is not here.")
    tensor = SimTensor(inner, device).requires_grad_(requires_grad)
    vars(tensor).update(attributes)
    return tensor


def _run(func, args, kwargs):
    name = func.overloadpacket.__name__
    leaves = tree_leaves((args, kwargs))
    tensors = [t for t in leaves if isinstance(t, torch.Tensor)]
    gpus = {t.device for t in tensors if isinstance(t, SimTensor)}
    asked = kwargs.get("device") and _indexed(kwargs["device"])
    device = asked or next(iter(gpus), CPU)
    for generator in (g for g in leaves if isinstance(g, RealGenerator)):
        kind = "cuda" if generator._cdata in _GENERATORS else "cpu"
        if kind != device.type != "meta":
            raise RuntimeError(f"Expected a '{device.type}' device type for generator: '{kind}'")
    if not gpus and device.type != "cuda":
        return func(*args, **kwargs)

    if name in ("_to_copy", "copy_"):
        source, device = (args[0], device) if name == "_to_copy" else (args[1], args[0].device)
        is_async = kwargs.get("non_blocking") or (len(args) > 2 and args[2])
        if source.device.type != device.type and not is_async:
            _sync(f"copy to {device.type}")
    elif name != "_has_compatible_shallow_copy_type":
        on_cpu = [t for t in tensors if not isinstance(t, SimTensor) and t.ndim]
        if name in _INDEXING and isinstance(args[0], SimTensor):
            indices = [i for i in args[1] if i is not None]
            if any(i.dtype == torch.bool or i.is_cpu for i in indices):
                _sync("index with a mask or from the CPU")
            on_cpu = [t for t in on_cpu if not any(t is i for i in indices)]
        if len(gpus) > 1 or (gpus and on_cpu):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {func}")
        if name in _WAITS:
            _sync(name)
    OPS[name] += not func.is_view

    originals = {id(t.inner): t for t in tensors if isinstance(t, SimTensor)}
    inner_args, inner_kwargs = tree_map(
        lambda t: t.inner if isinstance(t, SimTensor) else t, (args, kwargs)
    )
    if asked and asked.type == "cuda":
        inner_kwargs["device"] = CPU
    is_global_draw = torch.Tag.nondeterministic_seeded in func.tags and not any(
        isinstance(g, RealGenerator) for g in leaves
    )
    with _gpu_generator(device) if is_global_draw else contextlib.nullcontext():
        if name in ("_softmax", "_log_softmax") and args[2]:  # half_to_float is CUDA's alone
            inner_args = (inner_args[0].float(), args[1], False)
        if name.endswith("softmax_backward_data") and args[3] != args[0].dtype:
            result = func(*inner_args[:3], args[0].dtype).to(args[3])
        else:
            result = func(*inner_args, **inner_kwargs)
    if device.type != "cuda":
        return result

    def wrap(t):
        if not isinstance(t, torch.Tensor):
            return t
        is_input = id(t) in originals and func._schema.is_mutable
        return originals[id(t)] if is_input else SimTensor(t, device)

    result = tree_map(wrap, result)
    if func.is_view or torch.Tag.inplace_view in func.tags:
        return return_and_correct_aliasing(func, args, kwargs, result)
    return result


@contextlib.contextmanager
def _gpu_generator(device):
    """Each GPU has a global generator of its own."""
    own, kept = _DEFAULTS[device.index], torch.default_generator.get_state()
    torch.default_generator.set_state(own.get_state())
    try:
        yield
    finally:
        own.set_state(torch.default_generator.get_state())
        torch.default_generator.set_state(kept)


class _Mode(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


class _GeneratorType(type):
    def __instancecheck__(cls, instance):
        return isinstance(instance, RealGenerator)

    def __call__(cls, device="cpu"):
        generator = RealGenerator()
        if torch.device(device).type == "cuda":
            _GENERATORS[generator._cdata] = generator
        return generator


def _allocated(device=None):
    storages = (t.untyped_storage() for t in list(_LIVE.values()))
    return sum({s.data_ptr(): s.nbytes() for s in storages}.values())


def _set_data(self, new):
    """`Module.to` moves a parameter in place, which here must change its class too."""
    if not (isinstance(self, SimTensor) or isinstance(new, SimTensor)):
        torch._C.TensorBase.data.__set__(self, new)
    elif new is not self:
        grad, new = self.grad, new.detach()
        if isinstance(self, torch.nn.Parameter):
            new = torch.nn.Parameter(new, self.requires_grad)
        self.__class__, new.__class__ = new.__class__, self.__class__
        self.__dict__, new.__dict__ = new.__dict__, self.__dict__
        torch._C._swap_tensor_impl(self, new)
        if grad is not None:
            self.grad = grad.to(self)


@torch.no_grad()
def _backward(loss):
    """torch's own backward formulas, walked in Python: its engine asks the driver for streams."""
    waiting, stack = collections.Counter(), [loss.grad_fn]
    while stack:
        for child, _ in stack.pop().next_functions:
            if child is not None:
                waiting[child] += 1
                stack += [child] * (waiting[child] == 1)
    grads = collections.defaultdict(dict, {loss.grad_fn: {loss.output_nr: torch.ones_like(loss)}})
    stack = [loss.grad_fn]
    while stack:
        node = stack.pop()
        given = grads.pop(node, {})
        call = getattr(node, "apply", node)
        outputs = call(*(given.get(i) for i in range(len(node._input_metadata))))
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        for (child, slot), grad in zip(node.next_functions, outputs, strict=False):
            if child is None:
                continue
            if grad is not None:
                wanted = child._input_metadata[slot]
                grad = grad.sum_to_size(wanted.shape).to(wanted.dtype)
                grads[child][slot] = grads[child][slot] + grad if slot in grads[child] else grad
            waiting[child] -= 1
            stack += [child] * (waiting[child] == 0)


def _exchange(index):
    previous = STATE.current
    STATE.current = index if index >= 0 else previous
    return previous


def install(n_gpus=2):
    if STATE.installed:
        return
    STATE.installed, STATE.count = True, n_gpus
    import torch._dynamo
    from torch.optim.optimizer import _foreach_supported_types

    torch.accelerator.current_accelerator = lambda check_available=False: torch.device("cuda")
    torch.accelerator.device_count = lambda: STATE.count
    torch._C._ensureCUDADeviceGuardSet()  # the no-op guard that FakeTensorMode uses
    torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(..., device="cuda") goes by .to()
    SimTensor.backward = _backward
    torch.backends.cudnn.enabled = False
    _foreach_supported_types.append(SimTensor)
    _DEFAULTS.update({i: RealGenerator() for i in range(n_gpus)})
    cuda = {
        "_lazy_init": lambda: None,
        "is_available": lambda: STATE.count > 0,
        "device_count": lambda: STATE.count,
        "current_device": lambda: STATE.current,
        "_exchange_device": _exchange,
        "_maybe_exchange_device": _exchange,
        "synchronize": lambda device=None: _sync("synchronize"),
        "is_current_stream_capturing": lambda: False,
        "get_device_properties": lambda device=None: types.SimpleNamespace(major=9, minor=0),
        "memory_allocated": _allocated,
        "memory_reserved": _allocated,
        "mem_get_info": lambda device=None: (STATE.total - _allocated(), STATE.total),
        "get_rng_state": lambda device="cuda": _DEFAULTS[_indexed(device).index].get_state(),
        "set_rng_state": lambda s, device="cuda": _DEFAULTS[_indexed(device).index].set_state(s),
        "manual_seed_all": lambda seed: [g.manual_seed(seed) for g in _DEFAULTS.values()],
        "set_sync_debug_mode": lambda mode: setattr(STATE, "warn", mode == "warn"),
    }
    vars(torch.cuda).update(cuda)
    torch.accelerator.current_device_index = cuda["current_device"]
    torch.accelerator.current_stream = lambda device=None: types.SimpleNamespace(
        is_capturing=lambda: False
    )
    torch.Generator = _GeneratorType("Generator", (), {})
    torch.Tensor.pin_memory = lambda self: self.clone()
    torch.Tensor.data = property(torch._C.TensorBase.data.__get__, _set_data)
    _Mode().__enter__()
