// Plotly charts and maps in the page's style.
"use strict";

const PALETTE = [
  "#2563eb",
  "#0d9488",
  "#e8790c",
  "#9333ea",
  "#db2777",
  "#65a30d",
  "#0891b2",
  "#a16207",
];

// Plotly fetches the base map from its CDN unless it is preloaded here.
window.PlotlyGeoAssets = {
  topojson: { world_110m: JSON.parse(getElement("outlines").textContent) },
};

/** Returns a colour variable of the style sheet, such as "muted". */
const getThemeColour = (name) =>
  getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

/** Escapes label or hover text, in which Plotly interprets tags, entities and %{templates}. */
const escapePlotlyText = (text) =>
  String(text).replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);

function drawChart(element, traces, { xaxis, yaxis, ...layout } = {}, config = {}) {
  const axis = { fixedrange: true, automargin: true, zeroline: false };
  const style = {
    font: { family: getComputedStyle(document.body).fontFamily, color: getThemeColour("muted") },
    colorway: PALETTE,
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    margin: { l: 8, r: 8, t: 8, b: 8 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    modebar: {
      bgcolor: "transparent",
      color: getThemeColour("muted"),
      activecolor: getThemeColour("ink"),
    },
    hoverlabel: {
      bgcolor: getThemeColour("card"),
      bordercolor: getThemeColour("line"),
      font: { color: getThemeColour("ink") },
      namelength: 40,
    },
    xaxis: { ...axis, showgrid: false, ...xaxis },
    yaxis: { ...axis, gridcolor: getThemeColour("line"), rangemode: "tozero", ...yaxis },
  };
  const fullConfig = { responsive: true, displayModeBar: false, displaylogo: false, ...config };
  return Plotly.react(element, traces, { ...style, ...layout }, fullConfig);
}

/** Draws geo traces on the base map, fitted to the data unless `geo` sets the axes. */
function drawMap(element, traces, geo = {}, layout = {}) {
  const baseMap = {
    projection: { type: "natural earth" },
    fitbounds: geo.lonaxis || !traces.length ? false : "locations",
    bgcolor: "transparent",
    showframe: false,
    showcoastlines: false,
    showland: true,
    landcolor: getThemeColour("land"),
    showlakes: true,
    lakecolor: getThemeColour("card"),
    showcountries: true,
    countrycolor: getThemeColour("border"),
    countrywidth: 0.7,
  };
  return drawChart(
    element,
    // Without a geo trace, Plotly would draw empty axes.
    traces.length ? traces : [{ type: "scattergeo", lon: [], lat: [] }],
    { geo: { ...baseMap, ...geo }, margin: { l: 0, r: 0, t: 0, b: 0 }, ...layout },
    {
      scrollZoom: false, // the wheel scrolls the page
      displayModeBar: true,
      modeBarButtons: [["zoomInGeo", "zoomOutGeo", "resetGeo"]],
    },
  );
}

/** Creates a trace of filled areas, each from the coordinates of a GeoJSON MultiPolygon. */
function createAreaTrace(multiPolygons, colour, fields = {}) {
  const features = multiPolygons.map((polygons, i) => {
    // Plotly winds exterior rings clockwise, and GeoJSON anticlockwise.
    const coordinates = polygons.map((rings) => rings.map((ring) => [...ring].reverse()));
    return { type: "Feature", id: i + 1, geometry: { type: "MultiPolygon", coordinates } };
  });
  return {
    type: "choropleth",
    geojson: { type: "FeatureCollection", features },
    locations: features.map((feature) => feature.id),
    z: features.map(() => 1),
    colorscale: [0, 1].map((stop) => [stop, colour]),
    marker: { opacity: 0.4, line: { color: colour, width: 1.5 } },
    showscale: false,
    ...fields,
  };
}
