// Completion of names, a few keys, and the unfolded parts kept in the URL. All else works without a script.
const form = document.forms[0];

for (const input of document.querySelectorAll("input[data-kind]")) {
  let pending;
  const complete = async () => {
    pending?.abort();
    pending = new AbortController();
    const run = form.elements.run?.value ?? "";
    const asked = new URLSearchParams({kind: input.dataset.kind, text: input.value, run});
    try {
      const reply = await fetch(`api/names?${asked}`, {signal: pending.signal});
      if (reply.ok) input.list.replaceChildren(...(await reply.json()).map(name => option(name, input.value)));
    } catch (error) {
      if (error.name !== "AbortError") throw error;
    }
  };
  input.addEventListener("input", complete);
  input.addEventListener("focus", complete);
}

// A browser offers only options whose value or label holds the typed text, which may lack accents or underscores.
function option(name, typed) {
  const plain = name.replaceAll("_", " ").normalize("NFD").replace(/[\u0300-\u036f]/g, "");
  return new Option(name.toLowerCase().includes(typed.toLowerCase()) ? "" : plain, name);
}

function withUnfolded(address) {
  const url = new URL(address);
  const parts = [...document.querySelectorAll("details[data-part][open]")].map(each => each.dataset.part);
  url.searchParams.delete("open");
  for (const part of parts.length ? new Set(parts) : ["none"]) url.searchParams.append("open", part);
  return url;
}

document.addEventListener("click", event => {
  if (!event.target.closest("details[data-part] > summary")) return;
  setTimeout(() => {  // By then it has folded or unfolded.
    history.replaceState(null, "", withUnfolded(location.href));
    for (const link of document.querySelectorAll("a[data-same-view]")) link.href = withUnfolded(link.href);
  });
});

// A question's URL has only what was given, and the unfolded parts.
form?.addEventListener("formdata", ({formData}) => {
  const given = [...formData].filter(([key, value]) => value && key !== "open");
  for (const key of new Set(formData.keys())) formData.delete(key);
  for (const [key, value] of given) formData.append(key, value);
  for (const part of new URL(location.href).searchParams.getAll("open")) {
    if (part !== "none") formData.append("open", part);
  }
});

// A fault that was found after the form had been sent ahead goes beside its field too.
document.addEventListener("DOMContentLoaded", () => {
  const fault = document.querySelector("[data-field]");
  const input = fault && form.elements[fault.dataset.field];
  if (!input) return;
  fault.id = "fault";
  input.closest(".field").append(fault);
  input.setAttribute("aria-invalid", "true");
  input.focus();
});

// After Back, a browser would keep what was typed for the later page.
addEventListener("pageshow", event => event.persisted && form?.reset());

// The token is in a cookie by now, so a copied address need not give it away.
const address = new URL(location.href);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

document.addEventListener("keydown", event => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
  } else if (event.key === "/") {
    event.preventDefault();
    form?.querySelector("input").select();
  } else if (event.key === "j" || event.key === "k") {
    const lines = [...document.querySelectorAll("main details > summary")];
    const here = lines.indexOf(document.activeElement.closest("details")?.querySelector("summary"));
    lines[here < 0 ? 0 : here + (event.key === "j" ? 1 : -1)]?.focus();
  }
});
