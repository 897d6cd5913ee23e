// Keeps the page current, and adds a few conveniences. Every link and form works without it.

const SILENCE_MS = 20_000; // The server speaks every few seconds, so this long means it is gone.
const RECONNECT_MS = 4_000;
const HOLD_MS = 2_000; // Rows stay put for this long after the pointer moved over them.

const link = document.getElementById("link");
let source, silence, pending, heldUntil = 0;

// Makes `old` look like `fresh` while keeping its nodes, and so focus, typing and open folds.
function morph(old, fresh) {
  if (old.isEqualNode(fresh) || old.hasAttribute?.("data-keep")) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const idOf = (node) => node.getAttribute?.("id") ?? "";
  const wanted = new Set([...fresh.children].map(idOf));
  for (const child of [...old.children]) if (idOf(child) && !wanted.has(idOf(child))) child.remove();
  const named = new Map([...old.children].filter(idOf).map((child) => [idOf(child), child]));
  let at = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const alike = at?.nodeName === child.nodeName && !idOf(at);
    const twin = idOf(child) ? named.get(idOf(child)) : alike && at;
    if (!twin) {
      old.insertBefore(child, at);
      continue;
    }
    while (at && at !== twin && !idOf(at)) at = drop(at);
    if (twin === at) at = at.nextSibling;
    else old.insertBefore(twin, at);
    morph(twin, child);
  }
  while (at) at = drop(at);
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function show(html) {
  clearTimeout(pending);
  if (Date.now() < heldUntil) {
    pending = setTimeout(show, 250, html);
    return;
  }
  const fresh = new DOMParser().parseFromString(html, "text/html");
  document.title = fresh.title;
  for (const part of document.querySelectorAll("[data-live]")) {
    const twin = fresh.getElementById(part.id);
    if (twin) morph(part, twin);
  }
}

function report(state) {
  if (link.className === state) return;
  link.className = state;
  link.textContent = state === "live" ? "Live" : "Connection lost. This page may be out of date.";
}

function listen() {
  source?.close();
  clearTimeout(silence);
  // A browser has six connections to a host, so tabs that nobody sees must not keep one.
  if (document.hidden) return;
  const expect = (ms) => {
    clearTimeout(silence);
    silence = setTimeout(() => {
      report("lost");
      listen();
    }, ms);
  };
  expect(RECONNECT_MS);
  source = new EventSource(location.pathname + location.search);
  source.onopen = () => {
    report("live");
    expect(SILENCE_MS);
    // The browser connects again by itself, and usually before anyone need be told.
    source.addEventListener("error", () => expect(RECONNECT_MS), { once: true });
  };
  source.onmessage = ({ data }) => {
    expect(SILENCE_MS);
    const html = JSON.parse(data);
    if (html) show(html);
  };
  source.addEventListener("signed-out", () => location.reload());
}

if ("watch" in document.body.dataset) {
  listen();
  document.addEventListener("visibilitychange", listen);
}

document.addEventListener("pointermove", ({ target }) => {
  heldUntil = target.closest?.("[data-hold]") ? Date.now() + HOLD_MS : 0;
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  document.getElementById("search")?.focus();
});

document.addEventListener("change", ({ target }) => {
  const form = target.dataset.chooseAll;
  if (!form) return;
  for (const box of document.querySelectorAll(`[name=chosen][form=${form}]`)) box.checked = target.checked;
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
  // A form that came with a live update has no id yet, and would act again if it were sent again.
  const id = event.target.elements.form_id;
  if (id) id.value ||= crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);
});

// Filters that were left empty stay out of the address.
document.getElementById("filters")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

// On a phone the pages are a strip that scrolls sideways.
const places = document.getElementById("places"), here = places?.querySelector("[aria-current]");
if (here) places.scrollLeft = here.offsetLeft - (places.clientWidth - here.clientWidth) / 2;
