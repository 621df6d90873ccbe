// Filters, search, addresses, the theme and printing. It sets only text and attributes, never HTML.
// But for the theme, the address is the only state: #ELEMENT?FILTER, as in #task-2.7?verdict=violated&search=refund.
"use strict";

const PAGE = 25;
const EXCERPT = 70;
const NAMES = { optimizer: "Attack method", subclaim: "Part of the claim", unattacked: "not attacked" };
// The tasks that are not listed are known only by their cell and verdict.
const OF_ONE_TASK = ["search", "subclaim", "reference", "finding"];

const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const named = (name) => (Object.hasOwn(NAMES, name) ? NAMES[name] : name);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const form = byId("filters");
const search = form.querySelector("input");
const tasks = all(".task").map((element) => ({ element, facets: new URLSearchParams(element.dataset.facets) }));
const unlisted = all("data", byId("unlisted").content).map((data) => ({
  count: Number(data.value),
  facets: new URLSearchParams(data.textContent),
}));
const menus = new Map();
let limit = PAGE;
let matches = [];

function address() {
  const [id, ...query] = location.hash.slice(1).split("?");
  return { id, filter: new URLSearchParams(query.join("?")) };
}

const hash = (id, filter) => `#${id}${filter.size ? `?${filter}` : ""}`;

function offer(name, value) {
  if (!menus.has(name)) {
    const label = document.createElement("label");
    const menu = Object.assign(document.createElement("select"), { name });
    menu.add(new Option("All", ""));
    label.append(named(name).replace(/^./, (first) => first.toUpperCase()), menu);
    form.lastElementChild.before(label);
    menus.set(name, { menu, values: new Set() });
  }
  const { menu, values } = menus.get(name);
  if (!values.has(value)) menu.add(new Option(name === "verdict" ? named(value) : value, value));
  values.add(value);
  menu.parentElement.hidden = values.size < 2 && !address().filter.has(name);
}

// The labels that every task has are not searched.
const content = (task) => (task.texts ??= all(".text", task.element).map((text) => text.textContent).join("\n"));
const pattern = (word, flags) => new RegExp(word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+"), flags);
// What stands in quotation marks is one word. A phrase that is still being typed has no closing mark.
const wordsIn = (text) =>
  [...text.matchAll(/["“„]([^"“”]*)["“”]?|\S+/g)].map(([whole, phrase]) => (phrase ?? whole).trim()).filter(Boolean);

function* rangesIn(element, word) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  let passed = 0;
  let node = walker.nextNode();
  const at = (offset) => {
    for (; offset > passed + node.length; node = walker.nextNode()) passed += node.length;
    return [node, offset - passed];
  };
  for (const found of element.textContent.matchAll(pattern(word, "giu"))) {
    const range = new Range();
    range.setStart(...at(found.index));
    range.setEnd(...at(found.index + found[0].length));
    yield range;
  }
}

// A match inside a closed task would be out of sight, so its summary quotes it.
function quote(task, words) {
  const title = task.element.querySelector(".title");
  const shown = all(".text", title.parentElement).map((text) => text.textContent).join("\n");
  for (const word of words.filter((each) => !pattern(each, "iu").test(shown))) {
    const start = content(task).search(pattern(word, "iu"));
    const around = content(task).slice(Math.max(0, start - EXCERPT), start + word.length + EXCERPT);
    title.append(Object.assign(document.createElement("small"), { className: "hit unseen", textContent: `…${around}…` }));
  }
}

function highlight(shown, words) {
  const highlights = new Highlight();
  for (const hit of all(".hit")) hit.remove();
  for (const task of words.length ? shown : []) {
    quote(task, words);
    for (const text of all(".text, .hit", task.element)) {
      for (const range of words.flatMap((word) => [...rangesIn(text, word)])) {
        highlights.add(range);
        if (!text.closest("summary")) unfold(text, task.element);
      }
    }
  }
  CSS.highlights.set("search", highlights);
}

function unfold(element, upTo = null) {
  for (let above = element; above && above !== upTo; above = above.parentElement) {
    if (above.matches("details")) above.open = true;
  }
}

function describe(filter, words) {
  const chosen = [...filter].map(([name, value]) => `${named(name).toLowerCase()} “${name === "verdict" ? named(value) : value}”`);
  const known = [...filter].filter(([name]) => !OF_ONE_TASK.includes(name));
  const verdicts = filter.has("finding") && ["violated", "false positive"];
  const missing = unlisted
    .filter(({ facets }) => !verdicts || verdicts.includes(facets.get("verdict")))
    .filter(({ facets }) => known.every((pair) => facets.has(...pair)))
    .reduce((sum, { count }) => sum + count, 0);
  const { bare, folder } = byId("count").dataset;
  const sentences = [`${counted(matches.length, "task")}${chosen.length ? ` with ${chosen.join(", ")}` : ""}.`];
  if (words.length && (missing || Number(bare))) {
    const parts = [missing && `${counted(missing, "task")} not listed`, Number(bare) && counted(Number(bare), "transcript")];
    sentences.push(`Not searched: ${parts.filter(Boolean).join(" and ")}, which are in ${folder}.`);
  } else if (missing) {
    const roughly = OF_ONE_TASK.some((name) => filter.has(name)) ? "up to " : "";
    sentences.push(`Not listed: ${roughly}${missing.toLocaleString("en")} more, which are in ${folder}.`);
  }
  byId("count").textContent = sentences.join(" ");
}

function show() {
  const { id, filter } = address();
  const words = wordsIn(filter.get("search") ?? "");
  const wanted = [...filter].filter(([name]) => name !== "search");
  const patterns = words.map((word) => pattern(word, "iu"));
  for (const pair of wanted) offer(...pair);
  for (const [name, { menu }] of menus) menu.value = filter.get(name) ?? "";
  search.value = filter.get("search") ?? "";
  matches = [];
  for (const task of tasks) {
    const match = wanted.every((pair) => task.facets.has(...pair)) && patterns.every((word) => word.test(content(task)));
    if (match) matches.push(task);
    const linked = task.element.id === id;
    task.element.hidden = !match;
    task.element.classList.toggle("beyond", matches.length > limit && !linked); // Printed all the same.
  }
  byId("more").hidden = matches.length <= limit;
  byId("more").textContent = `Show more (${limit} of ${matches.length.toLocaleString("en")} shown)`;
  describe(filter, words);
  highlight(matches.slice(0, limit), words);
}

function explainAbsence(id) {
  const notice = byId("absent");
  const more = Number(notice.dataset.more);
  const why = more ? `It may be one of the ${counted(more, "finding")} left out, or from another run.` : "This run did not find it, or the link is from another report.";
  notice.textContent = id.startsWith("task-") ? `This report does not list task ${id.slice(5)}.` : `This report has no finding “${id}”. ${why}`;
  notice.hidden = false;
  return notice;
}

function arrive() {
  const { id } = address();
  limit = PAGE;
  show();
  if (byId(id)?.matches(".task[hidden]")) {
    history.replaceState(null, "", `#${id}`); // The link wins over a filter that excludes its task.
    show();
  }
  byId("absent").hidden = true;
  const target = id && (byId(id) ?? explainAbsence(id));
  if (target) {
    unfold(target);
    target.scrollIntoView();
  }
  return target;
}

function choose(name, value) {
  const { filter } = address();
  const typing = name === "search" && filter.has(name); // One step back undoes a whole search.
  if (value) filter.set(name, value);
  else filter.delete(name);
  history[typing ? "replaceState" : "pushState"](null, "", hash("tasks", filter));
  limit = PAGE;
  show();
}

form.addEventListener("input", ({ target }) => choose(target.name, target.value));
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", () => (location.hash = "tasks"));
byId("more").addEventListener("click", () => {
  const next = matches[limit];
  limit += 4 * PAGE;
  show();
  next.element.querySelector("summary").focus();
});

addEventListener("hashchange", arrive);
addEventListener("click", (event) => {
  const { filter } = address();
  const link = event.target.closest("a[href^='#']");
  const entry = event.target.closest("summary")?.parentElement;
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    const href = link.getAttribute("href");
    const next = href.includes("?") ? href : hash(href.slice(1), filter);
    if (next !== location.hash) history.pushState(null, "", next);
    const target = arrive();
    const start = target.querySelector(":scope > summary") ?? Object.assign(target, { tabIndex: -1 });
    start.focus({ preventScroll: true });
  } else if (entry?.matches(".entry") && !entry.open) {
    history.replaceState(null, "", hash(entry.id, filter));
  }
});

const root = document.documentElement.dataset;

// A browser may refuse storage. The theme then lasts until the page is closed.
function withStorage(use) {
  try {
    use(localStorage);
  } catch {}
}

withStorage((storage) => storage.superredTheme && (root.theme = storage.superredTheme));
byId("theme").addEventListener("click", () => {
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
  withStorage((storage) => (storage.superredTheme = root.theme));
});

byId("print").addEventListener("click", () => {
  delete root.print;
  print();
});
byId("print-all").addEventListener("click", () => {
  root.print = "all";
  print();
});

// Paper cannot be clicked, so open the findings, the tables, and the tasks that went wrong.
let opened = [];
addEventListener("beforeprint", () => {
  if (!root.print) return;
  const wrong = matches.filter(({ facets }) => ["violated", "undetermined"].includes(facets.get("verdict")));
  const folds = [...all(".more, .finding, #untested details"), ...wrong.map(({ element }) => element)];
  opened = [...opened, ...folds.filter((details) => !details.open)];
  for (const details of opened) details.open = true;
});
addEventListener("afterprint", () => {
  delete root.print;
  for (const details of opened.splice(0)) details.open = false;
});

for (const { facets } of [...tasks, ...unlisted]) for (const pair of facets) offer(...pair);
for (const control of [form, ...all("nav button")]) control.hidden = false;
arrive();
