// Where an LDS tile's elements lie among the banks, and how a wave's lanes fall on them.

const WORD = 4;

function tilePicture(tile, banks, access) {
  const [rows, columns] = [tile.offsets.length, tile.offsets[0].length];
  const width = clamp(Math.floor(roomToDraw() / columns), 2, 20);
  const height = clamp(Math.floor(280 / rows), 3, Math.max(width, 12));
  const bankOf = (offset) => Math.floor(offset / WORD) % banks;
  const laneOf = (offset) => access?.addresses.findIndex((start) => start <= offset && offset < start + access.width);
  const canvas = picture(columns * width, rows * height, (x, y) => {
    const [row, column] = [Math.floor(y / height), Math.floor(x / width)];
    const offset = tile.offsets[row]?.[column];
    if (offset === undefined) return null;
    const lane = laneOf(offset) >= 0 ? [`lane ${laneOf(offset)}`] : [];
    return [`${tile.name}[${row}, ${column}]`, `byte ${offset}, bank ${bankOf(offset)}`, ...lane];
  });
  tile.offsets.forEach((row, r) =>
    row.forEach((offset, c) => {
      const fill = ramp(bankOf(offset) / (banks - 1));
      const dimmed = access && laneOf(offset) < 0;
      canvas.box(dimmed ? fill.replace(")", " / .25)") : fill, c * width, r * height, width, height);
    }),
  );
  return canvas.node;
}

// For each group of lanes that are served together, and each bank: the words asked of it, each with its lanes.
function bankStacks(access, banks) {
  return access.together.map((lanes) => {
    const group = Array.from({ length: banks }, () => new Map());
    for (const lane of lanes) {
      const address = access.addresses[lane];
      for (let word = Math.floor(address / WORD); word * WORD < address + access.width; word++) {
        group[word % banks].set(word, [...(group[word % banks].get(word) ?? []), lane]);
      }
    }
    return group;
  });
}

function laneRange(lanes) {
  const gap = lanes.findIndex((lane, n) => lane !== lanes[0] + n);
  return gap < 0 ? `lanes ${lanes[0]}-${lanes.at(-1)}` : `${lanes[0]}-${lanes[gap - 1]}, ${lanes[gap]}-\u2026`;
}

// One row is one cycle, so a conflict shows as a group that needs several.
function cyclePicture(access, banks) {
  const cycles = bankStacks(access, banks).flatMap((group, number) => {
    const depth = Math.max(...group.map((words) => words.size));
    return Array.from({ length: depth }, (_, n) => ({ number, repeat: n > 0, cells: group.map((words) => [...words][n]) }));
  });
  const [left, top] = [92, 16];
  const width = clamp(Math.floor((roomToDraw() - left) / banks), 8, 24);
  const height = cycles.length > 24 ? 12 : 18;
  const canvas = picture(left + banks * width, top + cycles.length * height, (x, y) => {
    const [cycle, bank] = [Math.floor((y - top) / height), Math.floor((x - left) / width)];
    const [word, lanes] = cycles[cycle]?.cells[bank] ?? [];
    return lanes && [`cycle ${cycle + 1}, bank ${bank}`, `byte ${word * WORD}, for lane ${lanes.join(", ")}`];
  });
  canvas.text(LABEL, "bank", left / 2, top / 2);
  for (let bank = 0; bank < banks; bank += width < 16 ? 4 : 1) canvas.text(LABEL, bank, left + (bank + 0.5) * width, top / 2);
  cycles.forEach(({ number, repeat, cells }, row) => {
    const y = top + row * height;
    const label = repeat ? "conflict" : laneRange(access.together[number]);
    canvas.text(repeat ? "#e5533d" : LABEL, label, left / 2, y + height / 2);
    cells.forEach((cell, bank) => {
      const [lane, x] = [cell?.[1][0], left + bank * width];
      canvas.box(cell ? colour(lane, 68) : NEUTRAL, x, y, width - (cells[bank + 1]?.[1][0] !== lane || !cell), height - 1);
    });
    const span = Math.max(access.width / WORD, 1);
    cells.forEach((cell, bank) => {
      if (cell && cell[0] % span === 0 && span * width >= 12) {
        canvas.text("#111", cell[1][0], left + (bank + span / 2) * width, y + height / 2);
      }
    });
  });
  const least = cycles.at(-1).number + 1;
  const verdict = cycles.length > least ? `, where ${least} would do` : ", the least that it can";
  const summary = `One instruction, ${access.width} bytes a lane, takes ${cycles.length} cycle${cycles.length > 1 ? "s" : ""}${verdict}.`;
  return [element("p", { className: cycles.length > least ? "bad" : "good" }, summary), canvas.node];
}

function tileSection(tile, banks) {
  const pictures = element("div", {});
  const accesses = [...tile.accesses].sort((a, b) => b.slowdown - a.slowdown);
  const names = [...accesses.map((access) => `${access.what}, line ${access.source}`), "whole tile"];
  const menu = choices("Show", names, (n) => {
    const cycles = accesses[n] ? cyclePicture(accesses[n], banks) : [];
    pictures.replaceChildren(tilePicture(tile, banks, accesses[n]), ...cycles);
  });
  return [
    element("h3", {}, `${tile.name}: ${tile.element}[${tile.shape.join(", ")}]`),
    faint(`${tile.nbytes} bytes \u00b7 ${tile.layout} \u00b7 ${tile.how}`),
    accesses.length > 0 && menu,
    pictures,
  ];
}

function banksView(kernel) {
  return [
    faint(
      `Each tile's first rows, coloured by which of the ${kernel.banks} banks holds an element. The bright ones are what `,
      "the first wave touches in one instruction, and below them is that instruction, a cycle to a row.",
    ),
    kernel.launches.flatMap((launch) => launch.tiles).map((tile) => tileSection(tile, kernel.banks)),
  ];
}
