// Remembers the scroll position and the focus at each step of the history, so that Back returns to them.

const main = document.querySelector("main");
const remembered = new Map();
let step;

history.scrollRestoration = "manual";
const scrollers = () => [document.scrollingElement, ...main.querySelectorAll(".scroll")];
const stops = () => [...document.querySelectorAll("header a, main a, main button, main select")];

// Call this while the old view is still shown.
export function leave() {
  const focused = document.activeElement;
  const offsets = scrollers().map((each) => [each.scrollLeft, each.scrollTop]);
  remembered.set(step, { offsets, id: focused?.id, stop: stops().indexOf(focused) });
  return remembered.get(step);
}

// `left` is the place in the old view. It is kept if the new view is the same one with other settings.
export function arrive(left, isSameView) {
  if (!history.state) history.replaceState(Math.random(), "");
  const earlier = history.state === step ? null : remembered.get(history.state);
  const isFirst = step == null;
  step = history.state;
  if (earlier) {
    const stop = stops()[earlier.stop] ?? main;
    if (stop.closest(".matrix")) stop.tabIndex = 0;
    stop.focus({ preventScroll: true });
    scrollers().forEach((each, number) => each.scrollTo(...(earlier.offsets[number] ?? [0, 0])));
  } else if (!isSameView && !isFirst) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  } else if (document.activeElement === document.body) {
    document.getElementById(left.id)?.focus();
  }
}
