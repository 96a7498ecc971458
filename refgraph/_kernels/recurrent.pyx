"""RNN, GRU and LSTM, for any number of steps in one launch.

A task has some hidden units of one direction, and so keeps its part of the weights in its own
core's cache. Where a direction has several tasks, each step is a round.
"""

from libc.string cimport memcpy, memset

from refgraph._kernels.executor cimport DONE, GIVE_UP, Kernel, parts
from refgraph._kernels.layers cimport (
    GRU, GRU_GATES, GRU_NEW, LSTM, RELU, RNN, SIGMOID, TANH, Activation, Block, Gates, Layers, View,
    element, integer, layers_of, view_of,
)
from refgraph._kernels.paths cimport InstructionPath, Size, grid, overflowed

cdef enum:
    TASK_PRODUCTS = 65536  # in one step: fewer are not worth waiting for another thread
    AHEAD = 48  # so many rows of the input are multiplied at once

ROWS_AHEAD = AHEAD
CELLS = {"RNN": RNN, "LSTM": LSTM, "GRU": GRU, "GRU that resets first": GRU_GATES}
ACTIVATIONS = {"sigmoid": SIGMOID, "tanh": TANH, "relu": RELU}


# Some hidden units of one direction.
cdef struct Part:
    Size way, first, vectors, count
    bint backwards


cdef class Recur(Kernel):
    """Carries out a `Layer`."""

    cdef const Layers* layers
    cdef View x, w, r, bias, peepholes, lengths, y, sums, states
    cdef View initial[2]
    cdef View last[2]
    cdef Gates fixed
    cdef Activation functions[2][3]
    cdef bint reverse
    cdef Size lanes, steps, batch, gates, panels, parts, phases, each, ahead

    def __init__(self, InstructionPath path, layer, Size threads):
        self.layers, self.lanes = layers_of(path.c), path.lanes
        self.x, self.y = view_of(self, layer.x), view_of(self, layer.y)
        self.w, self.r = view_of(self, layer.w), view_of(self, layer.r)
        self.bias, self.peepholes = view_of(self, layer.bias), view_of(self, layer.peepholes)
        self.sums, self.states = view_of(self, layer.sums), view_of(self, layer.states)
        self.lengths, self.reverse = view_of(self, layer.lengths), layer.reverse
        cdef int i, way
        for i in range(len(layer.last)):
            self.initial[i] = view_of(self, layer.initial[i])
            self.last[i] = view_of(self, layer.last[i])
        for way, names in enumerate(layer.activations):
            for i, name in enumerate(names):
                self.functions[way][i] = ACTIVATIONS[name]
        self.fixed.phase, self.fixed.clip = CELLS[layer.cell], layer.clip
        self.fixed.input_forget = layer.input_forget
        self.steps, self.batch = self.x.shape[0], self.x.shape[1]
        self.gates, self.panels = self.r.shape[1], self.r.shape[2]
        self.fixed.size, self.fixed.pitch = self.last[0].shape[2], self.panels * self.lanes
        cdef Size ways = self.r.shape[0], size = self.fixed.size
        cdef Size products = self.batch * self.gates * size * size
        self.parts = max(min(products // TASK_PRODUCTS, threads // ways, self.panels // 2), 1)
        self.ahead = max(AHEAD // self.batch, 1)
        self.phases = 2 if self.fixed.phase == GRU_GATES else 1
        self.each = 1 if self.parts > 1 else self.ahead * self.phases
        self.tasks = ways * self.parts
        self.rounds = 1 + parts(self.steps * self.phases, self.each)

    cdef int task(self, char** bases, Size index, char* scratch) noexcept nogil:
        cdef Size number = index % self.parts, turn = index // self.tasks - 1, at
        cdef Part part
        part.way = index % self.tasks // self.parts
        part.backwards = self.reverse or part.way == 1
        part.first = self.panels * number // self.parts * self.lanes
        part.vectors = self.panels * (number + 1) // self.parts - part.first // self.lanes
        part.count = min(part.vectors * self.lanes, self.fixed.size - part.first)
        if turn < 0:
            return self.begin(bases, &part)
        for at in range(turn * self.each, min((turn + 1) * self.each, self.steps * self.phases)):
            self.advance(bases, &part, at // self.phases, at % self.phases)
        return GIVE_UP if overflowed() else DONE

    cdef float* state(self, char** bases, const Part* part, Size which, Size row) noexcept nogil:
        """States 0 and 1 are the hidden one, in turn. State 2 is the cell."""
        return <float*>element(bases, &self.states, part.way, which, row) + part.first

    cdef int begin(self, char** bases, const Part* part) noexcept nogil:
        cdef Size row, i
        cdef char* initial
        for row in range(self.batch):
            if self.lengths.given and not 0 <= integer(bases, &self.lengths, row, 0) <= self.steps:
                return GIVE_UP
            for i in range(2):
                memset(self.state(bases, part, 2 * i, row), 0, 4 * part.vectors * self.lanes)
                initial = element(bases, &self.initial[i], part.way, row, part.first)
                if initial:
                    memcpy(self.state(bases, part, 2 * i, row), initial, 4 * part.count)
        return DONE

    cdef void multiply(
        self, char** bases, const Part* part, const View* weights, Block block, Size gate, Size slot
    ) noexcept nogil:
        """By one gate's weights, into one slot of the sums."""
        block.vectors, block.right_step = part.vectors, self.lanes
        block.right = <float*>element(bases, weights, part.way, gate, part.first // self.lanes)
        block.right_vector, block.out_stride = weights.strides[2], self.sums.strides[1]
        block.out += slot * self.fixed.pitch
        self.layers.multiply(&block)

    cdef void project(self, char** bases, const Part* part, Size step) noexcept nogil:
        """Makes the input's share of the sums of several steps, in the order of their times."""
        cdef Size count = min(self.ahead, self.steps - step), gate
        cdef Size time = self.steps - step - count if part.backwards else step
        cdef Block block
        block.rows, block.depth = count * self.batch, self.x.shape[2]
        block.left = grid(element(bases, &self.x, time, 0, 0), block.depth, 1)
        block.out = <float*>element(bases, &self.sums, part.way, 0, 0) + part.first
        block.adds = block.backwards = False
        for gate in range(self.gates):
            self.multiply(bases, part, &self.w, block, gate, gate)

    cdef void advance(self, char** bases, const Part* part, Size step, Size phase) noexcept nogil:
        cdef Size done = step % self.ahead, gate, i
        if not done and not phase:
            self.project(bases, part, step)
        if part.backwards:
            done = min(self.ahead, self.steps - step + done) - 1 - done
        cdef float* sums = <float*>element(bases, &self.sums, part.way, done * self.batch, 0)
        cdef float* hidden = self.state(bases, part, step % 2, 0) - part.first
        cdef Block block
        block.rows, block.depth, block.out = self.batch, self.fixed.size, sums + part.first
        # Weights that overflow the cache are read to and fro, so that the latest are still there.
        block.adds, block.backwards = True, step % 2
        if phase:
            block.left = grid(sums + 3 * self.fixed.pitch, self.sums.strides[1], 1)
            self.multiply(bases, part, &self.r, block, 2, 2)
        else:
            block.left = grid(hidden, self.fixed.pitch, 1)
            for i in range(self.gates + 1 - self.phases):
                gate = self.gates - self.phases - i if block.backwards else i
                block.adds = self.fixed.phase != GRU or gate < 2
                self.multiply(bases, part, &self.r, block, gate, gate if block.adds else 3)
        for i in range(self.batch):
            self.finish(bases, part, step, phase, i, block.out + i * self.sums.strides[1])

    cdef void finish(
        self, char** bases, const Part* part, Size step, Size phase, Size row, float* sums
    ) noexcept nogil:
        """From one sequence's sums to its states and outputs."""
        cdef Size time = self.steps - 1 - step if part.backwards else step
        cdef Size size = part.count * sizeof(float)
        cdef bint live = not self.lengths.given or time < integer(bases, &self.lengths, row, 0)
        cdef Gates gates = self.fixed
        gates.phase = GRU_NEW if phase else gates.phase
        gates.count, gates.sums, gates.functions = part.count, sums, self.functions[part.way]
        gates.before = self.state(bases, part, step % 2, row)
        gates.after = self.state(bases, part, 1 - step % 2, row)
        gates.cell = self.state(bases, part, 2, row)
        gates.w_bias = <float*>element(bases, &self.bias, part.way, 0, part.first)
        gates.r_bias = <float*>element(bases, &self.bias, part.way, 1, part.first)
        gates.peepholes = <float*>element(bases, &self.peepholes, part.way, part.first, 0)
        if live:
            self.layers.gates(&gates)
        else:
            memcpy(gates.after, gates.before, part.vectors * self.lanes * sizeof(float))
            if gates.phase == GRU_GATES:  # the next phase multiplies it
                memset(sums + 3 * gates.pitch, 0, size)
        if gates.phase == GRU_GATES:
            return
        cdef float* y = <float*>element(bases, &self.y, time, part.way, row)
        if y and live:
            memcpy(y + part.first, gates.after, size)
        elif y:
            memset(y + part.first, 0, size)
        if step == self.steps - 1:
            memcpy(element(bases, &self.last[0], part.way, row, part.first), gates.after, size)
            if self.last[1].given:
                memcpy(element(bases, &self.last[1], part.way, row, part.first), gates.cell, size)
