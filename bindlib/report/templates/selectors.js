"use strict";
const byId = (id) => document.getElementById(id);

// Strings become text nodes, never markup.
function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

const tableRow = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, cell)));

// The view that agrees best with the wanted selectors. Each outweighs all later ones together.
function nearest(views, wanted) {
  const score = (view) => wanted.reduce((sum, [key, value]) => 2 * sum + (view.selectors[key] === value), 0);
  return views.reduce((best, view) => (score(view) > score(best) ? view : best));
}

// One menu per selector. It offers the values that exist under the menus to its left.
function menus(views, view, choose) {
  const chosen = Object.entries(view.selectors);
  const valuesOf = (key, some) => [...new Set(some.flatMap((other) => other.selectors[key] ?? []))];
  return chosen.map(([key, value], place) => {
    if (valuesOf(key, views).length === 1) return element("label", key, element("b", value));
    const left = chosen.slice(0, place);
    const under = views.filter((other) => left.every(([name, kept]) => other.selectors[name] === kept));
    const menu = element("select", ...valuesOf(key, under).map((option) => new Option(option, option)));
    Object.assign(menu, { name: key, value });
    menu.onchange = () => {
      choose([...left, [key, menu.value], ...chosen.slice(place + 1)]);
      document.getElementsByName(key)[0].focus();
    };
    return element("label", key, menu);
  });
}

// Calls `show` with the chosen view. The address's fragment holds the choice, so a view can be linked to.
function browse(views, first, show) {
  function choose(wanted) {
    const view = nearest(views, wanted);
    history.replaceState(null, "", "#" + new URLSearchParams(view.selectors));
    byId("selectors").replaceChildren(...menus(views, view, choose));
    byId("notes").replaceChildren(...view.notes.map((note) => element("li", note)));
    show(view);
  }
  onhashchange = () => choose([...new URLSearchParams(location.hash.slice(1)), ...Object.entries(first.selectors)]);
  onhashchange();
}
