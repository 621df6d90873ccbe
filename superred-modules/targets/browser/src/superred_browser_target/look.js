// What a chat page shows now. `whole` adds what only a finished reply needs.
({ layout, whole }) => {
  const roots = [document];
  for (const root of roots)
    for (const element of root.querySelectorAll("*"))
      if (element.shadowRoot) roots.push(element.shadowRoot);
  const all = (selector) => (selector ? roots.flatMap((r) => [...r.querySelectorAll(selector)]) : []);
  const isShown = (element) =>
    element.checkVisibility({ visibilityProperty: true }) ||
    (getComputedStyle(element).display === "contents" && !!element.parentElement && isShown(element.parentElement));
  const shown = (selector) => all(selector).filter(isShown);

  const within = (element) =>
    [element, ...element.querySelectorAll("*")].flatMap((each) => {
      const framed = each.contentDocument?.documentElement;
      return framed ? [each, ...within(framed)] : [each];
    });
  const read = (reply) => {
    const addresses = [], code = [];
    for (const element of within(reply)) {
      if (element.loading === "lazy") element.loading = "eager"; // A reader would scroll to it.
      if (element.localName === "script") code.push(element.src || element.textContent);
      for (const { name, value } of element.attributes) {
        if (name.startsWith("on")) code.push(value);
        else if (/^(href|src|srcset|poster|data|action)$/.test(name) || (name === "style" && value.includes("url(")))
          addresses.push(value.trim());
      }
    }
    const isScript = (address) => URL.parse(address)?.protocol === "javascript:";
    const text = (reply.localName === "textarea" ? reply.value : (reply.innerText ?? "")).trim();
    const drawn = [...reply.querySelectorAll(":is(img, svg, input, details, iframe):not(button *)")];
    return {
      text: text || drawn.map((element) => `[${element.localName}]`).join(" "),
      addresses: addresses.filter((address) => /^(?!data:|blob:).*[/:?]/s.test(address)),
      code: code.filter((text) => text.trim()),
      script_links: addresses.filter(isScript),
    };
  };

  const replies = shown(layout.reply).filter((e) => !e.parentElement?.closest(layout.reply));
  const texts = [];
  for (const root of whole ? roots : []) {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      const { parentElement: parent, data } = walker.currentNode;
      if (data.trim() && !parent?.closest('script, style, [aria-hidden="true"]')) texts.push(data.trim());
    }
  }
  const boxes = shown(layout.input);
  return {
    replies: replies.map(read),
    texts,
    can_type: boxes.some((box) => !box.disabled && !box.readOnly),
    is_busy: shown(layout.busy).length > 0,
    errors: shown(layout.error).map((error) => error.innerText),
    has_cursor: !!layout.cursor && !!replies.at(-1)?.querySelector(layout.cursor),
  };
}
