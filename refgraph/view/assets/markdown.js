// The little of Markdown that the operators' pages use.

function alternating(text, mark, even, odd) {
  return text.split(mark).map((part, at) => (at % 2 ? odd : even)(part));
}

// A link leads nowhere from a page that stands alone, so only its text is kept.
function inline(text) {
  const emphasised = (x) =>
    alternating(x, /(?<!\S)\*{1,2}([^*\s][^*]*)\*{1,2}(?!\w)/, String, (y) => html("b", {}, y));
  const unlinked = text.replace(/\[([^\]]+)\]\([^\s)]*(?:\.md|\.py|#)[^\s)]*\)/g, "$1");
  return alternating(unlinked, "`", emphasised, (x) => html("code", {}, x));
}

function block(text) {
  const heading = text.match(/^#{3,} (.*)/s);
  if (heading) return html("h3", {}, inline(heading[1]));
  if (!/^\|.*\n\|[-:| ]+(\n|$)/.test(text)) return html("p", {}, inline(text.replace(/^- /, "")));
  const [head, , ...rows] = text.split("\n").map((row) => row.split(/(?<!\\)\|/).slice(1, -1));
  const row = (tag) => (cells) =>
    html("tr", {}, cells.map((cell) => html(tag, {}, inline(cell.replaceAll("\\|", "|").trim()))));
  return html("table", {}, row("th")(head), rows.map(row("td")));
}

function markdown(text) {
  const blocks = (part) =>
    part
      .split(/\n\n|\n- /)
      .map((x) => x.trim())
      .filter(Boolean)
      .map(block);
  return alternating(text, /^```\w*$/m, blocks, (code) => html("pre", {}, code.trim()));
}
