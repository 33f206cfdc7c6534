"use strict";
const byId = (id) => document.getElementById(id);

// Strings become text nodes, never markup.
function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

// The nodes of a text, in which i_P has its subscript.
const prose = (text) => text.split(/(?<=\bi)_([PLR])\b/).map((part, at) => (at % 2 ? element("sub", part) : part));
const tableRow = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, ...prose(cell))));
const listItems = (texts) => texts.map((text) => element("li", ...prose(text)));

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
    if (valuesOf(key, views).length === 1) return element("label", key, element("b", view.labels[key] ?? value));
    const left = chosen.slice(0, place);
    const under = views.filter((other) => left.every(([name, kept]) => other.selectors[name] === kept));
    const label = (option) => under.find((other) => other.selectors[key] === option).labels[key] ?? option;
    const options = valuesOf(key, under);
    if (options.every((option) => /^-?\d+$/.test(option))) options.sort((a, b) => a - b);
    const menu = element("select", ...options.map((option) => new Option(label(option), option)));
    Object.assign(menu, { name: key, value });
    menu.onchange = () => {
      choose([...left, [key, menu.value], ...chosen.slice(place + 1)]);
      document.getElementsByName(key)[0].focus();
    };
    return element("label", key, menu);
  });
}

// What a link asks for that the view lacks. A part of a condition that has no menu may have a panel.
function lacking(view, asked) {
  const panels = view.plot?.layout.meta?.panels ?? [];
  return asked.filter(([key, value]) => {
    const offered = [view.selectors, ...(key in view.selectors ? [] : panels)].flatMap((some) => some[key] ?? []);
    return offered.length && !offered.includes(value);
  });
}

// Says which parts of a link, as pairs of key and value, the page could not follow. With none, it says nothing.
function notify(missed) {
  byId("notice").hidden = !missed.length;
  byId("notice").textContent = `This link asks for ${missed.map((pair) => pair.join(" ")).join(", ")}, which is not here. The page shows the nearest that it has.`;
}

function setAddress(entries) {
  history.replaceState(history.state, "", "#" + new URLSearchParams(entries));
}

// Calls `show` with the chosen view, the parts of the address that do not conflict with it, and those that do. The
// address's fragment holds the choice, so a view can be linked to.
function browse(views, first, show) {
  function choose(wanted, asked) {
    const view = nearest(views, wanted);
    const missed = lacking(view, asked ?? []);
    notify(missed);
    byId("selectors").replaceChildren(...menus(views, view, choose));
    byId("notes").replaceChildren(...listItems(view.notes));
    byId("settings").replaceChildren(...listItems(view.settings));
    if (!asked) setAddress(view.selectors);
    show(view, Object.fromEntries((asked ?? []).filter((pair) => !missed.includes(pair))), missed);
    fitTables();
  }
  function follow() {
    // A page writes i_P where its address has i_p, so a key counts in either case.
    const known = (key) => (views.some((view) => key in view.selectors) ? key : key.toLowerCase());
    const asked = [...new URLSearchParams(location.hash.slice(1))].map(([key, value]) => [known(key), value]);
    choose([...asked, ...Object.entries(first.selectors)], asked);
  }
  // A fragment without "=" is a place on the page.
  onhashchange = () => /^$|=/.test(location.hash) && follow();
  follow();
}
