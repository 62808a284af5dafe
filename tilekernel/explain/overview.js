// The figures, the choices and the advice.

const bullets = (sentences) => element("ul", {}, sentences.map((text) => element("li", {}, sentence(text))));

function card(name, [headline, detail], share) {
  const filled = element("div", {});
  filled.style.width = `${100 * (share ?? 0)}%`;
  const gauge = element("div", { className: "gauge" }, filled);
  gauge.style.visibility = share === undefined ? "hidden" : "visible";
  const label = element("span", { className: "faint" }, name);
  return element("div", { className: "card" }, label, element("strong", {}, headline), gauge, detail);
}

function instructionTable(instructions) {
  const row = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  const rows = instructions.map(({ source, kind, width, count, mnemonic }) =>
    row("td", [lineLink(source), kind, width, count, element("code", {}, mnemonic)]),
  );
  return element("table", {}, row("th", ["From", "Kind", "Bytes a lane", "In the code", "Instruction"]), rows);
}

function overview(kernel) {
  const heading = (text) => element("h2", {}, text);
  const named = (what, n) => (kernel.launches.length > 1 ? `${what} ${n + 1}` : what);
  return [
    kernel.warnings.length ? [heading("Warnings"), bullets(kernel.warnings)] : [],
    kernel.launches.map((launch, n) => [
      heading(named("Launch", n)),
      element(
        "div",
        { className: "cards" },
        Object.entries(launch.figures).map(([name, figure]) => card(name, figure, launch.gauges[name])),
      ),
    ]),
    kernel.costs.length ? [heading("Hidden costs"), bullets(kernel.costs)] : [],
    element("div", { className: "advice" }, heading("What would make it faster"), bullets(kernel.advice)),
    element(
      "div",
      { className: "columns" },
      element("div", {}, heading("Choices"), bullets(kernel.notes)),
      element("div", {}, heading("This variant serves calls where"), bullets(kernel.serves)),
    ),
    kernel.launches.map((launch, n) => [heading(kernel.launches.length > 1 ? `Instructions of launch ${n + 1}` : "Instructions"), instructionTable(launch.instructions)]),
  ];
}
