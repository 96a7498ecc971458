// Making elements. Text only ever becomes a text node, so nothing from a model is read as markup.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function html(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

// Lets a long name wrap after its slashes, and a formula after its stars.
function wrapping(text) {
  return text.split(/(?<=[/*])/).flatMap((part, at) => [at && html("wbr", {}), part]);
}

function svg(tag, attributes, ...children) {
  return filled(document.createElementNS(byId("stage").namespaceURI, tag), attributes, children);
}

function refill(id, ...children) {
  byId(id).replaceChildren();
  filled(byId(id), {}, children);
}
