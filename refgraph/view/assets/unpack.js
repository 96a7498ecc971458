// Reads what `pack.py` wrote. Equal parts come back as one object, so none may be changed.

function unpack(text) {
  const items = JSON.parse(text);
  items.forEach((item, at) => {
    if (Array.isArray(item)) {
      items[at] = item.map((place) => items[place]);
    } else if (item?.o) {
      const object = (items[at] = {});
      items[item.o[0]].forEach((key, index) => (object[key] = items[item.o[index + 1]]));
    }
  });
  return items.at(-1);
}
