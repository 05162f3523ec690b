"""The process's one thread pool: the ABI's `parallel_for`, as generated code.

A loop is dealt out in contiguous shares, one to each worker of a team, with the caller as worker 0. Whoever
has drained its own share drains the others. The caller waits for tasks and never for threads, so a worker
that is asleep, is descheduled or could not be started costs nothing but its help.

A run takes the pool with its first loop and keeps it, with the workers spinning, until it calls `release`.
Meanwhile, other runs do their loops themselves.
"""

import ctypes
import os
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from llvmlite import ir as llvm

from fuseline.runtime.abi import Context
from fuseline.runtime.codegen import I32, I64, POINTER, Function, Value, llvm_type
from fuseline.runtime.cores import default_threads
from fuseline.runtime.machine import Machine, resident
from fuseline.runtime.record import WORD, Record

__all__ = ["Pool", "default_threads", "pool", "pool_module"]

MAX_TEAM = 1023
"""Also the mask of the team's size in `_Share.TICKETS`."""

_TICKET = MAX_TEAM + 1
_SPINS = 1024
"""The pauses in one round of waiting: 10 to 40 µs. Between rounds, a thread offers its core to others."""
_PATIENCE = 2
"""The rounds for which a worker waits, once no run needs it, before it sleeps."""
_LINE = 16
"""The fields in 128 bytes: a cache line, or the pair of them that is fetched together."""


class _Pool(IntEnum):
    HOLDER = 0
    """The context of the run that has the pool, or zero."""
    LOOPING = 1
    """Set during a loop, so that a loop within one of its tasks runs inline."""
    STARTED = 2
    """The number of the last worker that has a thread."""
    CREW = _LINE
    """The holder's largest team so far. These workers stay awake."""
    SHARES = 2 * _LINE


class _Share(IntEnum):
    """All that a worker needs is in the one cache line on which it spins."""

    TICKETS = 0
    """`unclaimed tasks * _TICKET + team`. One swap thus claims a task and proves that the worker is in its
    team, however long the worker was away. The loop cannot end before that task, so the other fields hold."""
    UNFINISHED = 1
    TASK = 2
    CLOSURE = 3
    END = 4
    FLOAT_MODE = 5
    """The caller's, so that no result depends on which thread ran a task."""
    ASLEEP = 6
    CONDITION = 8
    """A `pthread_cond_t`."""


_POOL_FIELDS = _Pool.SHARES + MAX_TEAM * _LINE


@dataclass(frozen=True)
class Pool:
    """The addresses of the pool's functions."""

    parallel_for: int
    release: int
    """`void (*)(Context *)`: must follow each run that was given `parallel_for`."""


@cache
def pool() -> Pool:
    """Starts no thread: a loop does that, when it is the first to need one."""
    library = resident(pool_module(Machine.host()), ["pool", "parallel_for", "release"])
    # Threads do not survive a fork, and a pool of zeros has none.
    os.register_at_fork(after_in_child=lambda: ctypes.memset(library["pool"], 0, _POOL_FIELDS * WORD))
    return Pool(library["parallel_for"], library["release"])


def pool_module(machine: Machine) -> llvm.Module:
    module = llvm.Module()
    state = llvm.GlobalVariable(module, llvm.ArrayType(llvm_type(I64), _POOL_FIELDS), "pool")
    state.initializer, state.align = llvm.Constant(state.value_type, None), _LINE * WORD
    processor = _X86() if machine.triple.startswith("x86") else _Arm()
    _drain(Function(module, "drain", None, POINTER, I64), processor)
    _work(Function(module, "work", POINTER, POINTER), processor)
    _parallel_for(
        Function(module, "parallel_for", None, POINTER, POINTER, POINTER, I64, export=True), processor
    )
    _release(Function(module, "release", None, POINTER, export=True))
    return module


class _X86:
    def pause(self, code: Function) -> None:
        code.call("llvm.x86.sse2.pause", None)

    def float_mode(self, code: Function) -> Value:
        code.call("llvm.x86.sse.stmxcsr", None, slot := code.stack(1, I32))
        return code.load(slot, I32).to(I64)

    def set_float_mode(self, code: Function, mode: Value) -> None:
        code.store(slot := code.stack(1, I32), mode.to(I32))
        code.call("llvm.x86.sse.ldmxcsr", None, slot)


class _Arm:
    def pause(self, code: Function) -> None:
        # On most cores `yield` takes no time at all, and this barrier about as long as x86's `pause`.
        code.call("llvm.aarch64.isb", None, code.constant(15, I32))

    def float_mode(self, code: Function) -> Value:
        return code.call("llvm.aarch64.get.fpcr", I64)

    def set_float_mode(self, code: Function, mode: Value) -> None:
        code.call("llvm.aarch64.set.fpcr", None, mode)


def _parallel_for(code: Function, processor: _X86 | _Arm) -> None:
    context, task, closure, count = code.arguments
    state = _state(code)
    team = count.min(Record(context)[Context.THREADS]).min(MAX_TEAM).max(1)

    with code.when(team > 1):
        with code.when(state.atomic_load(_Pool.HOLDER).equals(0)):
            state.atomic_replace(_Pool.HOLDER, 0, context.to(I64))
        held = state.atomic_load(_Pool.HOLDER).equals(context.to(I64))
        with code.when(held), code.when(state[_Pool.LOOPING].equals(0)):
            state[_Pool.LOOPING] = 1
            _enlist(code, team)
            _deal(code, team, processor.float_mode(code))
            with code.loop(0, team) as workers:
                code.call("drain", None, _share(code, workers.index).base, 0)
            with code.loop(0, team) as workers, code.repeat() as leave_if:
                share = _share(code, workers.index)
                leave_if(_spin(code, processor, lambda: share.atomic_load(_Share.UNFINISHED).equals(0)))
                code.call("sched_yield", I32)
            state[_Pool.LOOPING] = 0
            code.finish()

    with code.loop(0, count) as tasks:
        code.call(task, None, closure, tasks.index, 0)
    code.finish()


def _enlist(code: Function, team: Value) -> None:
    """Gives the team its threads, and keeps them awake until the release."""
    state, null = _state(code), code.constant(0, POINTER)
    with code.when(team > state[_Pool.CREW]):
        state.atomic_store(_Pool.CREW, team)
        with code.loop(state[_Pool.STARTED] + 1, team) as workers:
            thread, worker = code.stack(1, I64), workers.index
            code.call("pthread_create", I32, thread, null, code.address("work"), worker.to(POINTER))
            state[_Pool.STARTED] = worker


def _deal(code: Function, team: Value, float_mode: Value) -> None:
    _, task, closure, count = code.arguments
    even, spare = count / team, count % team
    with code.loop(0, team) as workers:
        worker = workers.index
        share, size = _share(code, worker), even + (worker < spare).to(I64)
        share[_Share.TASK] = task
        share[_Share.CLOSURE] = closure
        share[_Share.FLOAT_MODE] = float_mode
        share[_Share.END] = worker * even + worker.min(spare) + size
        share[_Share.UNFINISHED] = size
        share.atomic_store(_Share.TICKETS, size * _TICKET + team)
    # The caller takes no mutex, since a descheduled worker might hold it. A worker that is falling asleep
    # at this very moment may therefore miss the signal, and this loop. The next loop signals again.
    with code.loop(1, team) as workers:
        share = _share(code, workers.index)
        with code.when(share.atomic_load(_Share.ASLEEP).differs(0)):
            code.call("pthread_cond_signal", I32, share.address(_Share.CONDITION))


def _release(code: Function) -> None:
    [context], state = code.arguments, _state(code)
    with code.when(state.atomic_load(_Pool.HOLDER).equals(context.to(I64))):
        state.atomic_store(_Pool.CREW, 0)
        state.atomic_store(_Pool.HOLDER, 0)
    code.finish()


def _drain(code: Function, processor: _X86 | _Arm) -> None:
    """Runs a share's unclaimed tasks, in ascending order."""
    share, worker = Record(code.arguments[0]), code.arguments[1]
    code.store(finished := code.stack(1, I64), 0)
    with code.repeat() as leave_if:
        tickets = share.atomic_load(_Share.TICKETS)
        leave_if((tickets < _TICKET) | (worker >= tickets & MAX_TEAM))
        with code.when(share.atomic_replace(_Share.TICKETS, tickets, tickets - _TICKET)):
            so_far = code.load(finished, I64)
            with code.when(so_far.equals(0) & (worker > 0)):
                processor.set_float_mode(code, share[_Share.FLOAT_MODE])
            index = share[_Share.END] - tickets / _TICKET
            code.call(share.pointer(_Share.TASK), None, share.pointer(_Share.CLOSURE), index, worker)
            code.store(finished, so_far + 1)
    total = code.load(finished, I64)
    with code.when(total > 0):
        share.atomic_add(_Share.UNFINISHED, -total)
    code.finish()


def _work(code: Function, processor: _X86 | _Arm) -> None:
    """The life of a worker's thread."""
    worker, null = code.arguments[0].to(I64), code.constant(0, POINTER)
    share, mutex, patience = _share(code, worker), code.stack(_LINE, I64), code.stack(1, I64)
    code.call("pthread_cond_init", I32, share.address(_Share.CONDITION), null)
    code.call("pthread_mutex_init", I32, mutex, null)
    code.call("pthread_mutex_lock", I32, mutex)
    code.store(patience, _PATIENCE)

    def has_tasks() -> Value:
        return share.atomic_load(_Share.TICKETS) >= _TICKET

    with code.repeat():
        busy = _spin(code, processor, has_tasks)
        with code.when(busy):
            team = share.atomic_load(_Share.TICKETS) & MAX_TEAM
            with code.loop(worker, worker + team) as victims:
                code.call("drain", None, _share(code, victims.index % team).base, worker)
            code.store(patience, _PATIENCE)
        with code.when(~busy):
            needed = worker < _state(code).atomic_load(_Pool.CREW)
            rounds = needed.select(_PATIENCE, code.load(patience, I64) - 1)
            code.store(patience, rounds)
            with code.when(rounds > 0):
                code.call("sched_yield", I32)
            with code.when(rounds.equals(0)):
                share.atomic_add(_Share.ASLEEP, 1)
                with code.when(~has_tasks()):
                    code.call("pthread_cond_wait", I32, share.address(_Share.CONDITION), mutex)
                share.atomic_store(_Share.ASLEEP, 0)
                code.store(patience, _PATIENCE)
    code.finish(null)


def _spin(code: Function, processor: _X86 | _Arm, condition: Callable[[], Value]) -> Value:
    """Waits one round for a condition. Gives whether it came to hold."""
    code.store(spins := code.stack(1, I64), _SPINS)
    with code.repeat() as leave_if:
        leave_if(condition())
        code.store(spins, left := code.load(spins, I64) - 1)
        leave_if(left.equals(0))
        processor.pause(code)
    return code.load(spins, I64) > 0


def _state(code: Function) -> Record:
    return Record(code.address("pool"))


def _share(code: Function, worker: Value) -> Record:
    return Record(_state(code).address(worker * _LINE + _Pool.SHARES))
