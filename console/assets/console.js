// Every page works without this script. It keeps pages current, and adds a few conveniences.
"use strict";

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const ticked = () => all("input[name=id]:checked");

// The server renders a page's live regions again on each poll. A region with a version
// is replaced only when that changes, and until then the server may leave it empty.
async function poll() {
  const response = await fetch(location.href, {
    headers: { "Console-Version": byId("content").dataset.version },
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
  if (inUse(shown)) {
    if (version) byId("outdated").hidden = false;
    return;
  }
  const focused = shown.contains(document.activeElement) && document.activeElement;
  shown.replaceWith(fresh);
  // The control in the same place could now do something else, so the focus goes only to one that is alike.
  const isAlike = (control) => control.textContent === focused.textContent && control.href === focused.href;
  if (focused) (all("a, button", fresh).find(isAlike) ?? byId("main")).focus({ preventScroll: true });
  if (fresh.hasAttribute("data-announce")) byId("announcer").textContent = fresh.querySelector("h1").textContent;
  byId("outdated").hidden ||= Boolean(version);
  showSelection();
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
  toggle.checked = count > 0 && count === all("input[name=id]").length;
  toggle.indeterminate = count > 0 && !toggle.checked;
  scope.textContent = count > 0 ? `${count} selected` : scope.dataset.all;
}

document.addEventListener("input", ({ target }) => {
  target.closest("[data-live]")?.setAttribute("data-touched", "");
  if (target.id === "tick-all") for (const box of all("input[name=id]")) box.checked = target.checked;
  showSelection();
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input:not([type=checkbox]), textarea, select")) return;
  const step = { j: 1, k: -1 }[event.key];
  if (event.key === "/") {
    event.preventDefault();
    all("input[type=search]").at(-1)?.focus();
  } else if (step) {
    const rows = all("a[data-row]");
    const current = rows.findIndex((link) => link.closest("li, tr").contains(document.activeElement));
    rows[Math.max(current + step, 0)]?.focus();
  }
});

// A browser restores ticks when it goes back to a page.
addEventListener("pageshow", showSelection);
keepCurrent();
