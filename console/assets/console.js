// Every page works without this script. It keeps pages current, and adds a few conveniences.
"use strict";

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const boxes = () => all("#list input[type=checkbox][name=id]");
const unlisted = () => all("#list input[type=hidden][name=id]");
const ticked = () => [...boxes().filter((box) => box.checked), ...unlisted()];

// The server renders a page's live regions again on each poll. A region with a version
// is replaced only when that changes, and until then the server may leave it empty.
async function poll() {
  const response = await fetch(location.href, {
    headers: { "Console-Version": byId("content").dataset.version ?? "" },
    redirect: "error",
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.getElementById("content")) throw new Error(response.statusText);

  for (const region of all("[data-live]", page)) update(region);
  document.title = page.title;
  document.body.dataset.poll = page.body.dataset.poll;
}

function update(fresh) {
  const shown = byId(fresh.id);
  const version = fresh.dataset.version;
  if (!shown || shown.isEqualNode(fresh) || (version && version === shown.dataset.version)) return;
  const outdates = Boolean(version) || fresh.hasAttribute("data-outdates");
  if (inUse(shown)) {
    if (outdates) byId("outdated").hidden = false;
    return;
  }
  const focused = shown.contains(document.activeElement) && document.activeElement;
  shown.replaceWith(fresh);
  // The control in the same place could now do something else, so the focus goes only to one that is alike.
  const isAlike = (control) => control.textContent === focused.textContent && control.href === focused.href;
  if (focused) (all("a, button", fresh).find(isAlike) ?? byId("main")).focus({ preventScroll: true });
  if (fresh.hasAttribute("data-announce")) byId("announcer").textContent = fresh.querySelector("h1").textContent;
  byId("outdated").hidden ||= outdates;
  if (fresh.id === "content") restoreTicks();
}

// inUse reports whether replacing a region would take something away from under the person's hands.
// News of the queue or of a running action is never held back.
function inUse(region) {
  if (region.hasAttribute("data-announce") || region.id === "status" || region.id === "progress") return false;
  const selection = getSelection();
  return region.hasAttribute("data-touched") || (!selection.isCollapsed && selection.containsNode(region, true));
}

async function keepCurrent() {
  for (let wait; (wait = Number(document.body.dataset.poll)) > 0; ) {
    await new Promise((resolve) => setTimeout(resolve, wait));
    if (document.hidden) continue;
    byId("offline").hidden = await poll().then(() => true, () => false);
  }
}

// The buttons above a list act on the ticked messages, or on all that match if none is ticked.
function showSelection() {
  const toggle = byId("tick-all");
  if (!toggle) return;
  const count = ticked().length;
  const scope = byId("scope");
  toggle.hidden = false;
  toggle.checked = boxes().every((box) => box.checked);
  toggle.indeterminate = count > 0 && !toggle.checked;
  byId("untick").hidden = count === 0;
  scope.textContent = count > 0 ? `${count} selected` : scope.dataset.all;
  if (unlisted().length > 0) scope.textContent += `, ${unlisted().length} no longer on this page`;
}

// A browser would restore ticks by their position, so they are kept by ID in the page's entry of the history.
function rememberTicks() {
  for (const input of unlisted()) input.remove();
  history.replaceState({ ticked: ticked().map((box) => box.value) }, "");
  showSelection();
}

// A tick whose message has gone stays a tick. Without it, the buttons would act on the whole list.
function restoreTicks() {
  if (!byId("tick-all")) return;
  for (const input of unlisted()) input.remove();
  for (const box of boxes()) box.checked = false;
  for (const id of history.state?.ticked ?? []) {
    const box = boxes().find((box) => box.value === id && !box.checked);
    if (box) box.checked = true;
    else byId("scope").after(Object.assign(document.createElement("input"), { type: "hidden", name: "id", value: id }));
    byId("content").setAttribute("data-touched", "");
  }
  showSelection();
}

document.addEventListener("input", ({ target }) => {
  target.closest("[data-live]")?.setAttribute("data-touched", "");
  if (target.id === "tick-all") for (const box of boxes()) box.checked = target.checked;
  if (target.closest("#list")) rememberTicks();
});

document.addEventListener("click", ({ target }) => {
  if (target.id !== "untick") return;
  for (const box of boxes()) box.checked = false;
  rememberTicks();
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input:not([type=checkbox]), textarea, select")) return;
  const step = { j: 1, k: -1 }[event.key];
  if (event.key === "/") {
    event.preventDefault();
    const [field] = all("input[type=search]");
    field?.focus();
    field?.select();
  } else if (step) {
    const rows = all("a[data-row]");
    const current = rows.findIndex((link) => link.closest("li, tr").contains(document.activeElement));
    rows[Math.max(current + step, 0)]?.focus();
  }
});

// A page from the back/forward cache still has what was typed for the next search, which its list does not apply.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of all("form[role=search]")) form.reset();
});
restoreTicks();
keepCurrent();
