// Makes a double click, or a key that is held down, count once.

/** For buttons whose work can be over before the second click, which would then do it again. */
export function ignoreDoubleClicks(node) {
  function ignoreIf(isRepeat) {
    return (event) => {
      if (!isRepeat(event) || !event.target.closest("button")) return;
      event.preventDefault();
      event.stopPropagation();
    };
  }
  node.addEventListener("click", ignoreIf(({ detail }) => detail > 1), { capture: true });
  node.addEventListener("keydown", ignoreIf(({ key, repeat }) => repeat && key === "Enter"), { capture: true });
}
