from tests.operators.breaks import graph


def scanning(attributes="num_scan_inputs = 2", body="u = Add(t, e) o = Identity(f)", y=(1, 2)):
    text = f"""g (int64 s, int64[?] x, int64[?] y) => (last, all) {{
      last, all = Scan(s, x, y) <{attributes}, body = b (t, e, f) => (u, o) {{ {body} }}>
    }}"""
    return graph(text, s=0, x=[1, 2], y=y)


def batched(lengths):
    text = """g (int64[?] n, float[1] s, float[1, 2] x) => (last) {
      last = Scan(n, s, x) <num_scan_inputs = 1, body = b (t, e) => (u) { u = Add(t, e) }>
    }"""
    return graph(text, opset=8, n=lengths, s=[0], x=[[1, 2]])


BREAKS = {
    "Scan.C1": scanning("num_scan_inputs = 4"),
    "Scan.C2": scanning("num_scan_inputs = 2, scan_input_axes = [0]"),
    "Scan.C3": scanning("num_scan_inputs = 2, scan_output_directions = [2]"),
    "Scan.C4": scanning("num_scan_inputs = 2, scan_output_axes = [1]"),
    "Scan.C5": scanning(y=[1, 2, 3]),
    "Scan.C6": scanning(body="u = Add(t, x) o = Identity(f)"),
    "Scan.C7": scanning(body="u = Add(t, e) o = Range(s, u, e)"),
    "Scan.C8": batched([1, 1]),
    "Scan.C9": batched([3]),
}
