// Outline SVG icons on a 16 by 16 grid.

const ICON_PATHS = {
  chart: "M2 14h12M4 11V7M8 11V3M12 11V6",
  play: "M4.5 2.5v11l9-5.5z",
  tools: "M2.5 2.5h4v4h-4zM9.5 2.5h4v4h-4zM2.5 9.5h4v4h-4zM9.5 9.5h4v4h-4z",
  plug: "M6 1.5v3M10 1.5v3M3.5 4.5h9v2a4.5 4.5 0 0 1-9 0zM8 11v3.5",
  server: "M2 3h12v4H2zM2 9h12v4H2zM4.5 5h.1M4.5 11h.1",
  code: "M5.5 4 1.5 8l4 4M10.5 4l4 4-4 4",
  flow: "M2 2h4v4H2zM10 10h4v4h-4zM4 6v6h6",
  link: "M2 13V9a3 3 0 0 1 3-3h9M10.5 2.5 14 6l-3.5 3.5",
  layers: "M8 2l6 3.5L8 9 2 5.5zM2 10l6 3.5 6-3.5",
  share: "M8 10V2M5 5l3-3 3 3M3 9v4.5h10V9",
  inbox: "M8 2v8M5 7l3 3 3-3M3 9v4.5h10V9",
  spark: "M8 1.5 9.7 6.3 14.5 8 9.7 9.7 8 14.5 6.3 9.7 1.5 8 6.3 6.3z",
  check: "M2.5 8.5 6 12l7.5-8",
  clock: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 5v3.2l2 1.3",
  list: "M5.5 4H14M5.5 8H14M5.5 12H14M2 4h.1M2 8h.1M2 12h.1",
  pulse: "M1.5 8h3L6.5 3l3 10 2-5h3",
  trace: "M2 3.5h8M5 8h9M7 12.5h4",
  form: "M3 2h10v12H3zM5.5 5.5h5M5.5 8h5M5.5 10.5h2",
  chat: "M2 3h12v8H7l-3 3v-3H2z",
  calendar: "M2.5 3.5h11v10h-11zM2.5 7h11M5.5 2v3M10.5 2v3",
  bookmark: "M4 2h8v12l-4-3-4 3z",
  key: "M5 8a3 3 0 1 0 0 6 3 3 0 0 0 0-6M7.2 8.8 13.5 2.5M11 5l2 2",
  user: "M8 2a3 3 0 1 0 0 6 3 3 0 0 0 0-6M2.5 14c.5-5 10.5-5 11 0",
  lock: "M3.5 7h9v7h-9zM5.5 7V4.5a2.5 2.5 0 0 1 5 0V7",
  chip: "M4 4h8v8H4zM8 1.5V4M8 12v2.5M1.5 8H4M12 8h2.5",
  building: "M3 14V2h7v12M10 6h3v8M1.5 14h13M6 5h1M6 8h1",
  shield: "M8 1.5 13.5 3.5v4c0 3.5-2.5 5.8-5.5 7-3-1.2-5.5-3.5-5.5-7v-4z",
  badge: "M1.5 3.5h13v9h-13zM4 6.5h3v3H4zM9.5 7H12M9.5 9.5H12",
  menu: "M2 4h12M2 8h12M2 12h12",
  close: "M4 4l8 8M12 4l-8 8",
  plus: "M8 3v10M3 8h10",
  moon: "M13.5 9.5A6 6 0 1 1 6.5 2.5a5 5 0 0 0 7 7",
  logout: "M6 2.5H2.5v11H6M6.5 8H14M11 5l3 3-3 3",
};

export function renderIcon(name) {
  const createSvgElement = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const svg = createSvgElement("svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon");
  svg.appendChild(createSvgElement("path")).setAttribute("d", ICON_PATHS[name]);
  return svg;
}
