"""Carries the library's parcels to Ray's workers and back. Only `engine="ray"` imports this."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TypeAlias
from unittest import mock

import ray

from . import _core
from ._runtime import runtime_library
from .errors import EngineError, InputError

Parcel: TypeAlias = list[Any]

_MOST_RETRIES = 5
_SECONDS_BETWEEN_POLLS = 0.1

# A worker process keeps its latest setup loaded.
_loaded: dict[str, _core.Worker] = {}
# The cluster that each address led to.
_joined: dict[str, str] = {}


def _answer(key: str, runtime: Path | None, setup: Parcel, task: Parcel, *data: Parcel) -> Parcel:
    if key not in _loaded:
        _loaded.clear()
        _loaded[key] = _core.Worker(setup, runtime_library(runtime))
    return _loaded[key].answer(data, task)


def _start_local_cluster() -> None:
    proxy = {name: os.environ.get(name, os.environ.get(name.upper(), "")) for name in ("http_proxy", "no_proxy")}
    private = {
        "RAY_USAGE_STATS_ENABLED": "0",
        # Without it, Ray swaps loopback for the machine's outside address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Even with its reports off, Ray asks the clouds' metadata servers where it is. A proxy without a host makes
        # those requests fail unsent. Workers get the real settings back.
        "http_proxy": "http://",
        "no_proxy": "",
    }
    with mock.patch.dict(os.environ, private), mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
        ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", runtime_env={"env_vars": proxy})


def _connect(address: str | None) -> None:
    if ray.is_initialized():
        if address and address != "auto" and _joined.get(address, address) != ray.get_runtime_context().gcs_address:
            raise InputError(
                f"address is '{address}', but this process has joined another cluster; leave `address` out to use "
                "that one, or call ray.shutdown() first"
            )
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    try:
        if address == "local":
            _start_local_cluster()
        else:
            ray.init(address)
    except (ConnectionError, ValueError, ImportError) as error:
        raise EngineError(f"cannot join Ray at '{address}' ({error}); check the address with 'ray status'") from error
    _joined[address] = ray.get_runtime_context().gcs_address


class RayCarrier:
    """What the library's `Engine` calls, from several threads."""

    def __init__(self, address: str | None, runtime: Path | None, monitor: _core.Monitor) -> None:
        _connect(address)
        self._runtime = runtime and runtime.absolute()
        self._monitor = monitor
        self._answer = ray.remote(num_cpus=1, max_retries=_MOST_RETRIES)(_answer)

    def width(self) -> int:
        # A few more than there are cores, so that none waits while an answer travels.
        return int(ray.cluster_resources().get("CPU", 0) * 1.25) + 1

    def share(self, parcel: Parcel) -> Any:
        return ray.put(parcel)

    def run(self, setup: Any, data: list[Any], task: Parcel) -> Parcel:
        pending = self._answer.remote(setup.hex(), self._runtime, setup, task, *data)
        while not ray.wait([pending], timeout=_SECONDS_BETWEEN_POLLS)[0]:
            if self._monitor.is_stopped():
                ray.cancel(pending)
                raise EngineError("the job was stopped")
        try:
            answer: Parcel = ray.get(pending)
        except ray.exceptions.RayTaskError as error:
            raise EngineError(
                f"a worker failed ({error.cause!r}); each machine needs the same bitwright and onnxruntime as this one"
            ) from error
        except ray.exceptions.RayError as error:
            raise EngineError(
                f"a task was lost for good ({type(error).__name__}); see Ray's logs, and if its workers ran out of "
                "memory, use smaller batches or fewer CPUs on each machine"
            ) from error
        return answer
