// Asks for the page again, and changes only what differs. What stays is the same element, so it
// keeps its focus, its selection, its scroll position and what has been typed into it.

const BUSY_MS = 1000;
const CALM_MS = 3000;
const DENIED_MS = 15000; // Each denial is an entry in the audit log.
const PATIENCE_MS = 30000;

const live = document.getElementById("live");
const stale = document.getElementById("stale");
// The attributes that are the user's. A refused form comes back filled in, and must stay so.
const USERS = document.querySelector("[role=alert]") ? ["open", "value", "checked", "selected"] : ["open"];

// By attributes, since a form's property `name` is its field of that name.
function alike(old, fresh) {
  const same = (key) => old.getAttribute?.(key) === fresh.getAttribute?.(key);
  return old.nodeName === fresh.nodeName && same("id") && same("name");
}

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  const isUsers = (name) => USERS.includes(name) && old.type !== "hidden";
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !isUsers(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !isUsers(name)) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

// To move an element is to blur it, so the one that holds the focus stays, and the rest go round it.
function morphChildren(old, fresh) {
  const unused = new Set(old.childNodes);
  const wanted = [...fresh.childNodes].map((child) => {
    for (const candidate of unused) {
      if (alike(candidate, child)) {
        unused.delete(candidate);
        morph(candidate, child);
        return candidate;
      }
    }
    return child;
  });
  for (const gone of unused) gone.remove();
  let next = old.firstChild;
  for (const child of wanted) {
    if (child === next || child.contains(document.activeElement)) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
}

async function refresh() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (answer.redirected) return location.assign(answer.url);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  morph(live, page.getElementById("live"));
}

function pause() {
  if (live.querySelector(".busy")) return BUSY_MS;
  return live.querySelector(".denied") ? DENIED_MS : CALM_MS;
}

for (;;) {
  await new Promise((wake) => setTimeout(wake, pause()));
  if (document.hidden) {
    await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
  }
  stale.hidden = await refresh().then(() => true, () => false);
}
