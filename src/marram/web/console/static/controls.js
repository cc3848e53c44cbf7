const THEMES = ["system", "light", "dark"];
const page = document.documentElement;
const toggle = document.getElementById("theme");

function labelTheme() {
  toggle.textContent = `Theme: ${page.dataset.theme}`;
}

if (toggle) {
  labelTheme();
  toggle.addEventListener("click", () => {
    page.dataset.theme = THEMES[(THEMES.indexOf(page.dataset.theme) + 1) % THEMES.length];
    localStorage.setItem("theme", page.dataset.theme);
    labelTheme();
  });
}

// A node group's bounds make way for its size, where the user can see that they have.
document.addEventListener("change", ({ target }) => {
  if (target.name !== "desiredSize" || !target.value) return;
  const { minSize, maxSize } = target.form.elements;
  minSize.value = Math.min(minSize.value, target.value);
  maxSize.value = Math.max(maxSize.value, target.value);
});

document.getElementById("link")?.submit();
