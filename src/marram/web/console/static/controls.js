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

document.getElementById("link")?.submit();
