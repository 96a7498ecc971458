"""Runs a list of kernels, with no Python between them and without the GIL."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport PyObject

from refgraph._kernels.paths cimport overflowed

cdef extern from "micro/threads.h" nogil:
    enum: MOST_THREADS
    ctypedef int (*Task)(void* context, Py_ssize_t index, int thread) noexcept nogil
    int share(Task task, void* context, Py_ssize_t count, int threads)
    double seconds_now()

THREAD_LIMIT = MOST_THREADS
AXIS_LIMIT = MOST_AXES

cdef enum:
    MOST_PLACES = 512  # a fused loop of 48 operations has fewer operands and results

cdef double POLL_SECONDS = 0.05
cdef int INTERRUPTED = 2


cdef class Kernel:
    """Work that is cut into `tasks`, which any threads may do in any order.

    A task gets `scratch` bytes of its own. How the work is cut changes no result. With several
    `rounds`, the tasks of each wait for those of the one before, and their indices count on.
    """

    def __cinit__(self):
        self.kept, self.rounds = [], 1

    cdef Address address(self, view) except *:
        storage = view.storage
        cdef Address address = _start_of(storage)
        address.offset += <Size>view.offset * <Size>view.dtype.itemsize
        if storage.data is not None:
            self.kept.append(storage)
        return address

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        return GIVE_UP


cdef class Places:
    """Where some storages start. It keeps those of constants alive."""

    cdef Address* starts
    cdef Size count
    cdef object storages

    def __init__(self, storages):
        self.storages, self.count = storages, len(storages)
        if self.count > MOST_PLACES:
            raise ValueError(f"a kernel is placed on at most {MOST_PLACES} storages")
        self.starts = <Address*>PyMem_Malloc((self.count + 1) * sizeof(Address))
        if self.starts == NULL:
            raise MemoryError
        cdef Size i
        for i, storage in enumerate(storages):
            self.starts[i] = _start_of(storage)

    def __dealloc__(self):
        PyMem_Free(self.starts)


cdef class Placed(Kernel):
    """A kernel that was made for the bases from 1 on, with `places` standing for those. So launches
    that differ only in where their operands lie, as a model's layers do, share one kernel."""

    cdef Kernel kernel
    cdef Places places

    def __init__(self, Kernel kernel not None, Places places not None):
        self.kernel, self.places = kernel, places
        self.tasks, self.rounds, self.scratch = kernel.tasks, kernel.rounds, kernel.scratch

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef char* own[MOST_PLACES + 1]
        cdef Size i
        own[0] = NULL
        for i in range(self.places.count):
            own[i + 1] = find(bases, self.places.starts[i])
        return self.kernel.task(own, index, scratch)


cdef Address _start_of(storage) except *:
    cdef Address address
    data = storage.data
    address.base = storage.base
    address.offset = <Size>storage.offset if data is None else <Size>_start(data)
    return address


cdef Axes axes_of(sizes, strides) except *:
    cdef Size count = len(sizes), axis
    if count > MOST_AXES:
        raise ValueError(f"a kernel walks at most {MOST_AXES} axes")
    cdef Axes axes
    axes.count, axes.sizes[0], axes.strides[0] = max(count, 1), 1, 0
    for axis in range(count):
        axes.sizes[axis], axes.strides[axis] = sizes[axis], strides[axis]
    return axes


cdef struct Run:
    PyObject* kernel
    char** bases
    char* scratch
    Size first  # the index of this round's first task
    bint polling  # whether this kernel's tasks look for signals
    double next_poll
    PyObject* raised


def scratch_for(tuple kernels, Size threads):
    """The bytes that `execute` needs. Whatever is no kernel needs none."""
    cdef Size most = 0
    for kernel in kernels:
        if isinstance(kernel, Kernel):
            most = max(most, (<Kernel>kernel).scratch * min((<Kernel>kernel).tasks, threads))
    return most


def execute(
    tuple kernels, Size start, Size stop, arrays, scratch, int threads, list seconds=None,
    tuple offsets=(),
):
    """Runs `kernels[start:stop]`, and gives False if one gave up.

    `arrays` are the bases from 1 on, and those after them lie at `offsets` in the first array.
    `scratch` has room for as many of a kernel's tasks as can run at once. `seconds` gets each
    kernel's time. A signal's handler runs between two tasks, within about 50 ms, and may end the
    run.
    """
    cdef Run run
    cdef list raised = []
    cdef Size position, count = len(arrays)
    cdef int status = DONE
    cdef bint timed = seconds is not None
    cdef double began
    run.scratch, run.next_poll, run.raised = _start(scratch), 0, <PyObject*>raised
    run.bases = <char**>PyMem_Malloc((count + len(offsets) + 1) * sizeof(char*))
    if run.bases == NULL:
        raise MemoryError
    try:
        run.bases[0] = NULL
        for position in range(count):
            run.bases[position + 1] = _start(arrays[position])
        for position in range(len(offsets)):
            run.bases[count + position + 1] = run.bases[1] + <Size>offsets[position]
        with nogil:
            for position in range(start, stop):
                run.kernel = _item(<PyObject*>kernels, position)
                # Reading the clock would be a good part of a tiny kernel's time.
                run.polling = (<Kernel>run.kernel).tasks > 1 or position % 16 == 15
                began = seconds_now() if timed else 0
                status = _all_rounds(&run, threads)
                if timed:
                    began = seconds_now() - began
                    with gil:
                        seconds.append(began)
                if status != DONE:
                    break
    finally:
        PyMem_Free(run.bases)
    if raised:
        raise raised[0]
    return status == DONE


cdef extern from "Python.h":
    PyObject* _item "PyTuple_GET_ITEM"(PyObject*, Py_ssize_t) nogil


cdef int _all_rounds(Run* run, int threads) noexcept nogil:
    cdef Size tasks = (<Kernel>run.kernel).tasks, number
    cdef int status
    for number in range((<Kernel>run.kernel).rounds):
        run.first, run.polling = number * tasks, run.polling or number > 0
        status = share(_task, run, tasks, threads)
        if status != DONE:
            return status
    return DONE


cdef int _task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Run* run = <Run*>context
    cdef double now
    if thread == 0 and run.polling:
        now = seconds_now()
        if now > run.next_poll:
            if run.next_poll and _is_interrupted(run):
                return INTERRUPTED
            run.next_poll = now + POLL_SECONDS
    overflowed()  # whatever came before is not this task's
    cdef char* scratch = run.scratch + thread * (<Kernel>run.kernel).scratch
    return (<Kernel>run.kernel).task(run.bases, run.first + index, scratch)


cdef bint _is_interrupted(Run* run) noexcept with gil:
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        (<list>run.raised).append(error)
        return True
    return False


cdef char* _start(array) except? NULL:
    """The caller keeps the array alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef char* start = <char*>view.buf
    PyBuffer_Release(&view)
    return start
