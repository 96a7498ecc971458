from tests.operators.breaks import graph, node


def storing(store, **feeds):
    text = f"""g (float[3] x, float[?] v, int64[?] at, int64[1,1] matrix) => (float[3] y)
      <int64[1] one = {{1}}> {{
      start = refgraph.ChainStart()
      made, b = refgraph.BufferCreate(start, x)
      stored = refgraph.{store}
      done, y = refgraph.BufferLoad(stored, b)
    }}"""
    return graph(text, x=[0, 0, 0], v=[1, 2], matrix=[[0]], **feeds)


BREAKS = {
    "BufferStore.C1": storing("BufferStore(made, b, v)", at=[0]),
    "BufferStoreSlice.C1": storing("BufferStoreSlice(made, b, v, matrix, one)", at=[0]),
    "BufferStoreSlice.C2": storing("BufferStoreSlice(made, b, v, at, one)", at=[0, 0]),
    "BufferStoreSlice.C3": storing("BufferStoreSlice(made, b, v, at, one)", at=[-1]),
    "Rebind.C1": node("Rebind", [1, 2], [[2]], domain="refgraph"),
    "Rebind.C2": node("Rebind", [1, 2], [3], domain="refgraph"),
}
