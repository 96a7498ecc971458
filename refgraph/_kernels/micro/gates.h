/* The elementwise part of a recurrent layer's step. It goes gate by gate, in short loops whose
   turns the processor can overlap. */
#include <string.h>

#define EACH_UNIT(i) for (Size i = 0; i < count; i += LANES)

static void activate(Activation function, Size count, float *out, const float *x) {
    if (function == SIGMOID) EACH_UNIT(i) store(out + i, vector_sigmoid(load(x + i)));
    else if (function == TANH) EACH_UNIT(i) store(out + i, vector_tanh(load(x + i)));
    else EACH_UNIT(i) store(out + i, larger(load(x + i), all(0)));
}

/* Adds a gate's bias, if there is one. */
INLINE float *biased(const Gates *g, float *sums, const float *bias, int gate) {
    const Size count = bias ? g->count : 0, first = gate * g->size;
    EACH_UNIT(i) store(sums + i, load(sums + i) + load_up_to(bias + first + i, count - i));
    return sums;
}

INLINE float *gate_sums(const Gates *g, int gate) {
    return biased(g, biased(g, g->sums + gate * g->pitch, g->w_bias, gate), g->r_bias, gate);
}

/* Turns a gate's sums into its values. */
INLINE float *opened(const Gates *g, int function, float *sums) {
    const float clip = g->clip;
    const Size count = clip < INFINITY ? g->count : 0;
    EACH_UNIT(i) store(sums + i, at_most(at_least(load(sums + i), -clip), clip));
    activate(g->functions[function], g->count, sums, sums);
    return sums;
}

static float *peeping_gate(const Gates *g, int gate) {
    float *sums = gate_sums(g, gate);
    const Size count = g->peepholes ? g->count : 0;
    EACH_UNIT(i) {
        Vector peephole = load_up_to(g->peepholes + gate * g->size + i, count - i);
        store(sums + i, multiply_add(peephole, load(g->cell + i), load(sums + i)));
    }
    return opened(g, 0, sums);
}

static void lstm_gates(const Gates *g) {
    const Size count = g->count;
    const float *admit = peeping_gate(g, 0), *keep = g->input_forget ? NULL : peeping_gate(g, 2);
    const float *fresh = opened(g, 1, gate_sums(g, 3));
    float *cell = g->cell, *after = g->after;
    EACH_UNIT(i) {
        Vector kept = keep ? load(keep + i) : 1 - load(admit + i);
        store(cell + i, multiply_add(kept, load(cell + i), load(admit + i) * load(fresh + i)));
    }
    const float *shown = peeping_gate(g, 1);
    activate(g->functions[2], count, after, cell);
    EACH_UNIT(i) store(after + i, load(after + i) * load(shown + i));
}

static void gru_gates(const Gates *g) {
    const Size count = g->count;
    const float *before = g->before;
    const float *reset = g->phase == GRU_NEW ? NULL : opened(g, 0, gate_sums(g, 1));
    float *fresh = g->sums + 2 * g->pitch, *fourth = fresh + g->pitch, *after = g->after;
    if (g->phase == GRU_GATES) {
        EACH_UNIT(i) store(fourth + i, load(reset + i) * load(before + i));
        return;
    }
    biased(g, fresh, g->w_bias, 2);
    biased(g, reset ? fourth : fresh, g->r_bias, 2);
    if (reset)
        EACH_UNIT(i)
            store(fresh + i, multiply_add(load(reset + i), load(fourth + i), load(fresh + i)));
    const float *update = opened(g, 0, gate_sums(g, 0));
    opened(g, 1, fresh);
    EACH_UNIT(i) {
        Vector kept = load(update + i);
        store(after + i, multiply_add(kept, load(before + i), (1 - kept) * load(fresh + i)));
    }
}

static void apply_gates(const Gates *g) {
    if (g->phase == LSTM) lstm_gates(g);
    else if (g->phase == RNN) memcpy(g->after, opened(g, 0, gate_sums(g, 0)), 4 * g->count);
    else gru_gates(g);
}
