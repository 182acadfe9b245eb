// The audience sections: application requirements, geography and devices.
"use strict";

const ZONE_COLOUR = PALETTE[2];
const getMaxMarkerSize = () => Math.min(36, innerWidth / 20); // diameter in pixels
const ZOOM_DEGREES = 5; // degrees of latitude around a zone
const MAX_LOCATION_MARKERS = 500;
const WORLD = { lataxis: { range: [-56, 76] }, lonaxis: { range: [-180, 180] } };

function formatRadiation([minimum, maximum]) {
  if (minimum === null) return `up to ${maximum}`;
  return maximum === null ? `${minimum} or more` : `${minimum} to ${maximum}`;
}

function showAudience(slice) {
  const createCard = (title, column, table, { measure = "Visits", formatName } = {}) =>
    createRankingCard(slice, {
      title,
      names: [createNameColumn(column, formatName)],
      measure,
      rows: getTopRows(table, slice),
    });
  getElement("needs").replaceChildren(
    createCard("Quality levels", "Level", "qualities"),
    createCard("Radiation ranges", "Range", "radiation", { formatName: formatRadiation }),
    createCard("Satellite types", "Type", "satellites"),
  );
  getElement("audience").replaceChildren(
    createCard("Countries", "Country", "countries"),
    createCard("Devices", "Device", "devices"),
    createCard("Browsers", "Browser", "browsers"),
    createCard("Origins of clicks", "Origin", "origins", { measure: "Clicks" }),
  );
  return showZones(slice);
}

function showZones(slice) {
  const [locations, zones] = [getTopRows("places", slice), getTopRows("zones", slice)];
  const getZone = (row) => TRENDS.zones[row.name[0]];
  const maxAmount = Math.max(...[locations[0], zones[0]].map((row) => row?.current.amount ?? 0));
  const createMarkerTrace = (name, rows, getCoordinates, formatLabel, marker) => ({
    type: "scattergeo",
    name,
    lat: rows.map((row) => getCoordinates(row).latitude),
    lon: rows.map((row) => getCoordinates(row).longitude),
    hovertext: rows.map(
      (row) => `${escapePlotlyText(formatLabel(row))}<br>${formatAggregate(row.current)} visits`,
    ),
    hoverinfo: "text",
    marker,
  });
  const traces = [
    createAreaTrace(
      zones.map((row) => getZone(row).outline),
      ZONE_COLOUR,
      { hoverinfo: "skip" },
    ),
    createMarkerTrace("Hot zone", zones, getZone, (row) => `Around ${row.name[1]}`, {
      size: zones.map((row) =>
        Math.max(6, getMaxMarkerSize() * Math.sqrt(row.current.amount / maxAmount)),
      ),
      color: ZONE_COLOUR,
      opacity: 0.45,
    }),
    createMarkerTrace(
      "Place",
      locations.slice(0, MAX_LOCATION_MARKERS),
      ({ name: [latitude, longitude] }) => ({ latitude, longitude }),
      (row) => row.name[2] ?? "Unnamed place",
      { size: 3.5, color: PALETTE[0] },
    ),
  ];
  const drawView = (chart, geo) =>
    drawMap(chart, traces, structuredClone(geo), {
      legend: { x: 0, y: 0, bgcolor: "transparent" },
    });

  const getBounds = ({ latitude, longitude }, degrees) => ({
    lataxis: { range: [Math.max(-90, latitude - degrees), Math.min(90, latitude + degrees)] },
    lonaxis: { range: [longitude - 2.5 * degrees, longitude + 2.5 * degrees] },
  });
  function toggleZoom(row) {
    const chart = chartElements.map;
    const isZoomed = chart.zoomedRow === row;
    chart.zoomedRow = isZoomed ? null : row;
    drawView(chart, isZoomed ? WORLD : getBounds(getZone(row), ZOOM_DEGREES));
    chart.scrollIntoView({ block: "nearest" });
  }

  const container = createElement("div", { id: "map" });
  const nameColumn = {
    ...createNameColumn("Around", ([, city]) => city),
    text: (row) => createElement("button", { class: "quiet" }, row.name[1]),
  };
  const centroidColumns = ["Latitude", "Longitude"].map((name) => ({
    name,
    value: (row) => getZone(row)[name.toLowerCase()],
    only: "csv",
  }));
  getElement("geography").replaceChildren(
    container,
    createRankingCard(slice, {
      title: "Hot zones",
      note: "Choose one to see it close up, and again to go back.",
      names: [nameColumn, ...centroidColumns],
      measure: "Visits",
      rows: zones,
      onSelect: toggleZoom,
      initialRowCount: 13,
    }),
  );
  const card = {
    ...getSliceOptions(slice),
    title: "Demand by place",
    note: "Visits in which a part was viewed. A hot zone is the sum of nearby listed places.",
    columns: [
      createNameColumn("City", ([, , city]) => city),
      createNameColumn("Latitude"),
      createNameColumn("Longitude", ([, longitude]) => longitude),
      ...createAmountColumns("Visits", "current", { bar: true }),
    ],
    rows: locations,
    initialRowCount: 0,
  };
  return showChartCard(container, card, (chart) => drawView(chart, WORLD), "map");
}
