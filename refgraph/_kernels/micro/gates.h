/* The elementwise part of a recurrent layer's step. */

INLINE Vector activated(Activation function, Vector x) {
    if (function == SIGMOID) return vector_sigmoid(x);
    return function == TANH ? vector_tanh(x) : larger(x, all(0));
}

INLINE Vector gate_of(const Gates *g, int function, Vector sum) {
    return activated(g->functions[function], at_most(at_least(sum, -g->clip), g->clip));
}

INLINE Vector unit_of(const Gates *g, const float *numbers, int gate, Size i) {
    return numbers ? load_up_to(numbers + gate * g->size + i, g->count - i) : all(0);
}

INLINE Vector gate_sum(const Gates *g, int gate, Size i) {
    Vector sum = load(g->sums + gate * g->pitch + i) + unit_of(g, g->w_bias, gate, i);
    return sum + unit_of(g, g->r_bias, gate, i);
}

INLINE Vector peeping_gate(const Gates *g, int gate, Size i, Vector cell) {
    Vector sum = gate_sum(g, gate, i);
    if (g->peepholes) sum = multiply_add(unit_of(g, g->peepholes, gate, i), cell, sum);
    return gate_of(g, 0, sum);
}

INLINE void lstm_gates(const Gates *g, Size i) {
    Vector cell = load(g->cell + i), admit = peeping_gate(g, 0, i, cell);
    Vector keep = g->input_forget ? 1 - admit : peeping_gate(g, 2, i, cell);
    cell = multiply_add(keep, cell, admit * gate_of(g, 1, gate_sum(g, 3, i)));
    store(g->cell + i, cell);
    store(g->after + i, peeping_gate(g, 1, i, cell) * activated(g->functions[2], cell));
}

INLINE void gru_gates(const Gates *g, Size i) {
    float *const fourth = g->sums + 3 * g->pitch + i;
    Vector before = load(g->before + i), sum;
    if (g->phase == GRU_NEW) {
        sum = gate_sum(g, 2, i);
    } else {
        Vector reset = gate_of(g, 0, gate_sum(g, 1, i));
        if (g->phase == GRU_GATES) {
            store(fourth, reset * before);
            return;
        }
        sum = load(g->sums + 2 * g->pitch + i) + unit_of(g, g->w_bias, 2, i);
        sum = multiply_add(reset, load(fourth) + unit_of(g, g->r_bias, 2, i), sum);
    }
    Vector update = gate_of(g, 0, gate_sum(g, 0, i));
    store(g->after + i, multiply_add(update, before, (1 - update) * gate_of(g, 1, sum)));
}

static void apply_gates(const Gates *given) {
    const Gates g = *given; /* a copy, which no store can change */
    for (Size i = 0; i < g.count; i += LANES) {
        if (g.phase == LSTM) lstm_gates(&g, i);
        else if (g.phase == RNN) store(g.after + i, gate_of(&g, 0, gate_sum(&g, 0, i)));
        else gru_gates(&g, i);
    }
}
