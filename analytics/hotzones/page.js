// The page around the map: its filters and tables.
"use strict";

const METHODS = { nearest: "linking neighbours", dbscan: "DBSCAN", monthly: "monthly DBSCAN" };

const columnsToRecords = (columns) =>
  columns.latitude.map((_, row) =>
    Object.fromEntries(Object.entries(columns).map(([name, values]) => [name, values[row]])),
  );

const { labels = [], ...siteColumns } = DATA.sites ?? { latitude: [] };
const sites = columnsToRecords(siteColumns);
sites.forEach((site, row) => (site.labels = labels.map(([, values]) => values[row])));
const locations = columnsToRecords(DATA.places);
const aspect = getElement("map").clientWidth / getElement("map").clientHeight;
const fullViewport = computeViewport([...locations, ...DATA.zones], aspect);
const selection = { category: "", month: "" };
let selectedZone = null;

const getScope = () => ({
  "Category filter": selection.category,
  "Month filter": MONTHS[selection.month - 1],
});

/** Shows only `zone` and its sites, or all zones again if it is selected already. */
function toggleZone(zone) {
  selectedZone = zone === selectedZone ? null : zone;
  drawSelection();
  getElement("map").scrollIntoView({ block: "nearest" });
}

function createZoneButton({ zone }) {
  const isPressed = `${zone === selectedZone?.zone}`;
  const attributes = { class: "quiet", value: zone, "aria-pressed": isPressed };
  return createElement("button", attributes, `${zone}`);
}

function createZoneTable(zones, inside) {
  const counts = new Map();
  for (const zone of inside.flatMap((site) => site.zones)) {
    counts.set(zone, (counts.get(zone) ?? 0) + 1);
  }
  const columns = [
    { name: "Zone", value: (zone) => zone.zone, text: createZoneButton },
    { name: "Near", value: getZoneName },
    CATEGORIES.length > 0 && { name: "Category", value: (zone) => zone.category },
    DATA.method === "monthly" && { name: "Month", value: (zone) => MONTHS[zone.month - 1] },
    { name: "Weight", value: (zone) => zone.weight },
    DATA.sites && { name: "Sites", value: (zone) => counts.get(zone.zone) ?? 0 },
    { name: "Places", value: (zone) => zone.places },
    { name: "Latitude", value: (zone) => zone.latitude },
    { name: "Longitude", value: (zone) => zone.longitude },
  ];
  const emptyText = "No zone. A longer distance or a lower minimum weight would find more.";
  return createTableCard({
    title: "Zones",
    note: "Choose one to see it close up, and again to go back.",
    scope: getScope(),
    onSelect: toggleZone,
    columns: columns.filter(Boolean),
    rows: zones,
    emptyText,
  });
}

function createSiteTable(inside) {
  const columns = [
    ...labels.map(([name], column) => ({ name, value: (site) => site.labels[column] })),
    { name: "Row", value: (site) => site.row, only: labels.length ? "csv" : undefined },
    { name: "Latitude", value: (site) => site.latitude, only: "csv" },
    { name: "Longitude", value: (site) => site.longitude, only: "csv" },
    { name: "Zones", value: (site) => site.zones.join(", ") },
  ];
  return createTableCard({
    title: "Sites inside",
    scope: { ...getScope(), "Zone filter": selectedZone && `Zone ${selectedZone.zone}` },
    columns,
    rows: inside,
    emptyText: "No site lies inside.",
  });
}

function createRejectionTable() {
  const columns = [
    { name: "Table", value: (group) => group.table },
    { name: "Reason", value: (group) => group.reason },
    { name: "Rows", value: (group) => group.rows },
  ];
  const note = "unplaced.parquet lists each one.";
  return createTableCard({ title: "Rows left out", note, columns, rows: DATA.totals.unplaced });
}

function formatCaption(zones, inside) {
  const sitesText = formatCount(sites.length, "site");
  const siteNote = `, with ${formatNumber(inside.length)} of ${sitesText} inside`;
  const isPartial = DATA.totals.zones > DATA.zones.length || DATA.totals.sites > sites.length;
  const truncationNote =
    " Only the heaviest zones and nearest sites are here; the Parquet files hold all.";
  const subject = selectedZone
    ? [`Zone ${selectedZone.zone}`, getZoneName(selectedZone)].filter(Boolean).join(", near ")
    : formatCount(zones.length, "zone");
  return `${subject}${DATA.sites ? siteNote : ""}.${isPartial ? truncationNote : ""}`;
}

const isSelected = (item) =>
  Object.entries(selection).every(([key, value]) => !value || String(item[key]) === value);

/** Sets each site's `zones` to those of `zones` that contain it, and splits the sites by that. */
function partitionSites(zones) {
  const zoneIds = new Set(zones.map(({ zone }) => zone));
  for (const site of sites) site.zones = site.inside_zones.filter((zone) => zoneIds.has(zone));
  return {
    inside: sites.filter((site) => site.zones.length),
    outside: sites.filter((site) => !site.zones.length),
  };
}

/** Updates all that depends on `selectedZone`. The zone table keeps its rows and its focus. */
function drawSelection() {
  const zones = selectedZone ? [selectedZone] : DATA.zones.filter(isSelected);
  const { inside, outside } = partitionSites(zones);
  getElement("shown").textContent = formatCaption(zones, inside);
  getElement("sites").replaceChildren(DATA.sites ? createSiteTable(inside) : "");
  for (const button of getElement("zones").querySelectorAll("[aria-pressed]")) {
    button.setAttribute("aria-pressed", Number(button.value) === selectedZone?.zone);
  }
  const viewport = selectedZone
    ? computeViewport(zones, aspect, selectedZone.radius_km)
    : fullViewport;
  drawZones(getElement("map"), viewport, {
    zones,
    locations: locations.filter(isSelected),
    inside,
    outside,
  });
}

function drawPage() {
  const zones = DATA.zones.filter(isSelected);
  getElement("zones").replaceChildren(createZoneTable(zones, partitionSites(zones).inside));
  drawSelection();
}

function createFilter(key, label, values, formatValue) {
  const onchange = ({ target }) => {
    selection[key] = target.value;
    selectedZone = null;
    drawPage();
  };
  const options = values.map((value) => createElement("option", { value }, formatValue(value)));
  const select = createElement(
    "select",
    { id: key, onchange },
    createElement("option", { value: "" }, "All"),
    options,
  );
  return values.length ? createElement("label", {}, label, select) : "";
}

getElement("title").textContent = DATA.title;
getElement("credit").textContent = DATA.credit;
getElement("about").textContent =
  `${formatCount(DATA.totals.zones, "zone")} among ${formatCount(DATA.totals.points, "point")}, ` +
  `found by ${METHODS[DATA.method]} within ${DATA.distance_km} km.`;
const months = getUniqueValues(DATA.zones.map((zone) => zone.month)).sort((a, b) => a - b);
getElement("filters").append(
  createFilter("category", "Category", [...CATEGORIES].sort(), (name) => name),
  createFilter("month", "Month", months, (month) => MONTHS[month - 1]),
);
if (DATA.totals.unplaced.length) getElement("tables").append(createRejectionTable());
drawPage();
getElement("map").on("plotly_click", ({ points: [{ customdata: zoneId }] }) => {
  if (zoneId) toggleZone(DATA.zones[zoneId - 1]);
});
