"use strict";

for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    heading.querySelector("button").addEventListener("click", () => {
      const ascending = heading.getAttribute("aria-sort") !== "ascending";
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
      const sign = ascending ? 1 : -1;
      const rows = [...table.tBodies[0].rows].sort((first, second) => {
        const [a, b] = [first.cells[column], second.cells[column]];
        if (column === 0) return sign * a.textContent.localeCompare(b.textContent);
        // A cell without a value goes last, either way.
        const [x, y] = [a.dataset.value, b.dataset.value];
        return (x === undefined) - (y === undefined) || sign * (x - y) || 0;
      });
      table.tBodies[0].append(...rows);
    });
  });
}

for (const filters of document.querySelectorAll(".filters")) {
  const [search, kind, shown] = filters.querySelectorAll("input, select, output");
  const items = [...filters.nextElementSibling.children];
  const update = () => {
    const query = search.value.trim().toLowerCase();
    for (const item of items) {
      const ofKind = !kind.value || item.classList.contains(kind.value);
      item.hidden = !(ofKind && item.textContent.toLowerCase().includes(query));
    }
    shown.value = `${items.filter((item) => !item.hidden).length.toLocaleString("en")} shown`;
  };
  filters.addEventListener("input", update);
  update();
}

const chooser = document.querySelector("#comparison");
if (chooser) {
  const choose = () => {
    for (const block of document.querySelectorAll("[data-comparison]")) {
      block.hidden = chooser.value !== "" && block.dataset.comparison !== chooser.value;
    }
    for (const section of document.querySelectorAll(".section")) {
      section.hidden = !section.querySelector(".block:not([hidden])");
    }
  };
  chooser.addEventListener("input", choose);
  choose();
}
