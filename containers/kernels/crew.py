"""The loop that threads run to work through a table of kernel calls together.

A job is a list of phases, and a phase is one queue of tasks per lane. A thread empties its own lane, so that it
meets the data that it touched last, then steals from the others, then goes on to the next phase. There it waits only
if a task needs what is still being done. No helper is needed for progress: one that is asleep or late only costs its
share of the speed.
"""

import time

from containers.kernels.atomics import fetch_add, read, relax, write
from containers.kernels.blocks import INT, llvm_call
from containers.kernels.deferred import cgutils, types
from containers.kernels.linker import ENTRY
from containers.kernels.machine import CACHE_LINE
from containers.kernels.pointers import WORD, Pointer, pointer_like
from containers.kernels.staging import Builder, Instruction, Operand, helper, primitive

LINE = CACHE_LINE // 8  # counters that different threads write lie this many words apart

# A task is a row of words. It may start when the first NEEDS phases are done.
FUNCTION, ARGUMENTS, START, STOP, NEEDS, TASK_WORDS = range(6)
# A job's counters: the failed task plus one, then rows with a word for each phase: tasks done, and each lane's cursors.
FAILED, DONE = 0, LINE
# The board is where helpers look for work: the posted job, a request to leave, and how many are inside a job.
POSTED, DISMISSED, INSIDE, CALLERS, BOARD_WORDS = 0, 1, LINE, 2 * LINE, 3 * LINE

_IDLE_SPINS = 1 << 16  # a millisecond or two: long enough to bridge the Python between two steps


# A job is a row of words too. Queue `phase * lanes + lane` holds the tasks from its entry in BOUNDS to the next.
TASKS, BOUNDS, COUNTERS, WORDS, TIMES, PHASES, LANES = range(7)
ARRAYS, RELOCATIONS, RELOCATION_COUNT, SCRATCH, SCRATCH_BYTES = range(7, 12)
# Each task has a row in TIMES, in nanoseconds: its total, then its latest run, and that run's lane.
SPENT, BEGAN, ENDED, LANE, TIME_WORDS = range(5)
# A relocation says that a word is an address within one of the job's ARRAYS, of which the first holds the scratch.
POSITION, ARRAY, OFFSET, RELOCATION_WORDS = range(4)
_DATA = object.__basicsize__ // 8  # a NumPy array's C struct begins with the address of its data


@helper
def counter_words(phases: int, lanes: int) -> int:
    return DONE + (1 + lanes) * (phases + LINE)


@primitive(lambda: types.int64)
def _now(builder: Builder) -> Instruction:
    """The clock of `time.monotonic_ns`."""
    moment = cgutils.alloca_once(builder, WORD, 2)
    llvm_call(builder, "clock_gettime", INT, INT(time.CLOCK_MONOTONIC), moment)
    seconds, nanoseconds = (builder.load(builder.gep(moment, [WORD(field)])) for field in (0, 1))
    return builder.add(builder.mul(seconds, WORD(10**9)), nanoseconds)


@primitive(lambda *_: types.int64)
def _call(builder: Builder, function: Operand, words: Operand, *share: Operand) -> Instruction:
    """Call a kernel with a `Work` made of `share`, and return whether it failed."""
    failed = cgutils.alloca_once_value(builder, WORD(0))
    fields = cgutils.pack_array(builder, [*(field.value for field in share), builder.ptrtoint(failed, WORD)])
    work = builder.bitcast(cgutils.alloca_once_value(builder, fields), WORD.as_pointer())
    builder.call(builder.inttoptr(function.value, ENTRY.as_pointer()), [work, words.value])
    return builder.load(failed)


@helper
def _address_of(job: Pointer, array: int) -> int:
    """ARRAYS has the arrays' ids. Asking each for its address in Python would cost more than a small model's pass."""
    address: int = pointer_like(job, pointer_like(job, job[ARRAYS])[array])[_DATA]
    return address


@helper
def _prepare(job: Pointer) -> None:
    counters, words = pointer_like(job, job[COUNTERS]), pointer_like(job, job[WORDS])
    for index in range(counter_words(job[PHASES], job[LANES])):
        counters[index] = 0
    for index in range(job[RELOCATION_COUNT]):
        relocation = pointer_like(job, job[RELOCATIONS]) + index * RELOCATION_WORDS
        address = _address_of(job, relocation[ARRAY]) + relocation[OFFSET]
        if words[relocation[POSITION]] != address:  # else the other threads keep their copy of the line
            words[relocation[POSITION]] = address


@helper
def _wait(job: Pointer, ended: int, needed: int) -> int:
    """Until the first `needed` phases have ended, of which `ended` are known to. Returns how many are then."""
    done, bounds, lanes = pointer_like(job, job[COUNTERS]) + DONE, pointer_like(job, job[BOUNDS]), job[LANES]
    for phase in range(ended, needed):
        spins = 0
        while read(done + phase) < bounds[(phase + 1) * lanes] - bounds[phase * lanes]:
            spins += 1
            relax(spins)
    return max(ended, needed)


@helper
def _work_through(like: Pointer, address: int, lane: int) -> None:
    job = pointer_like(like, address)
    tasks, bounds = pointer_like(like, job[TASKS]), pointer_like(like, job[BOUNDS])
    counters, words = pointer_like(like, job[COUNTERS]), pointer_like(like, job[WORDS])
    phases, lanes, scratch = job[PHASES], job[LANES], _address_of(job, 0) + job[SCRATCH] + lane * job[SCRATCH_BYTES]
    known, began = 0, _now()
    for phase in range(phases):
        for turn in range(lanes):
            owner = (lane + turn) % lanes
            queue = bounds + (phase * lanes + owner)
            cursor, done = counters + (DONE + (1 + owner) * (phases + LINE) + phase), 0
            while True:
                # Looking first leaves a drained lane's line with its owner, and a task to whoever is ready for it.
                index = queue[0] + read(cursor)
                if index >= queue[1]:
                    break
                if tasks[index * TASK_WORDS + NEEDS] > known:
                    known, began = _wait(job, known, tasks[index * TASK_WORDS + NEEDS]), _now()
                    continue
                index = queue[0] + fetch_add(cursor, 1)
                if index >= queue[1]:
                    break
                task = tasks + index * TASK_WORDS
                known = _wait(job, known, task[NEEDS])  # another thread may have taken the one that was ready
                if not read(counters + FAILED) and _call(
                    task[FUNCTION], words + task[ARGUMENTS], task[START], task[STOP], scratch
                ):
                    write(counters + FAILED, index + 1)
                times, ended = pointer_like(like, job[TIMES]) + index * TIME_WORDS, _now()
                times[SPENT], times[BEGAN], times[ENDED], times[LANE] = times[SPENT] + ended - began, began, ended, lane
                began, done = ended, done + 1
            if done:
                fetch_add(counters + (DONE + phase), done)
    _wait(job, known, phases)


def lead(board: Pointer, job: int) -> None:
    """Do the job at that address, with whoever is watching `board`, or alone if another caller has them.

    No helper is left inside it afterwards.
    """
    _prepare(pointer_like(board, job))
    is_leader = fetch_add(board + CALLERS, 1) == 0
    if is_leader:
        write(board + POSTED, job)
    else:
        fetch_add(board + CALLERS, -1)
    _work_through(board, job, 0)
    if is_leader:
        write(board + POSTED, 0)
        spins = 0
        while read(board + INSIDE):
            spins += 1
            relax(spins)
        fetch_add(board + CALLERS, -1)


def assist(board: Pointer, lane: int) -> None:
    """Join the jobs that are posted on `board`, until none has come for a while."""
    idle = 0
    while idle < _IDLE_SPINS and not read(board + DISMISSED):
        idle += 1
        if read(board + POSTED):
            fetch_add(board + INSIDE, 1)
            job = read(board + POSTED)  # only now is the job sure to stay
            if job:
                _work_through(board, job, lane)
            fetch_add(board + INSIDE, -1)
            idle = 1
        relax(idle)
