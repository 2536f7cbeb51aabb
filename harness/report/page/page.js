function sortBy(heading) {
  const direction = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.children) other.ariaSort = null;
  heading.ariaSort = direction > 0 ? "ascending" : "descending";
  const body = heading.closest("table").tBodies[0];
  const rows = [...body.rows].sort((one, other) => {
    const [a, b] = [one, other].map((row) => row.cells[heading.cellIndex].dataset);
    if (a.text !== undefined) return direction * a.text.localeCompare(b.text);
    // Empty cells stay last, whichever way the rest go.
    if (!a.value || !b.value) return !a.value - !b.value;
    return direction * (a.value - b.value);
  });
  body.append(...rows);
}

for (const heading of document.querySelectorAll("th")) heading.addEventListener("click", () => sortBy(heading));
