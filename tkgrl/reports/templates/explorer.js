// Completes names as they are typed. Everything else in the explorer works without a script.
for (const input of document.querySelectorAll("input[data-kind]")) {
  let pending;
  const complete = async () => {
    pending?.abort();
    pending = new AbortController();
    const asked = {kind: input.dataset.kind, text: input.value, run: input.form.elements.run?.value ?? ""};
    try {
      const reply = await fetch(`/api/names?${new URLSearchParams(asked)}`, {signal: pending.signal});
      // A browser offers only options that hold the typed text, which may have spaces for underscores.
      const option = name => new Option(name.includes("_") ? name.replaceAll("_", " ") : "", name);
      if (reply.ok) input.list.replaceChildren(...(await reply.json()).map(option));
    } catch (error) {
      if (error.name !== "AbortError") throw error;
    }
  };
  input.addEventListener("input", complete);
  input.addEventListener("focus", complete);
}
