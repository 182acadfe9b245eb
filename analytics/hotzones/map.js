// Draws the selected zones, locations and sites on the map.
"use strict";

const MAX_MARKERS = 2500; // per trace, because each marker is an SVG element
const MAX_ZONE_LABELS = 12;
const KM_PER_DEGREE = 111;
const MONTHS = Array.from({ length: 12 }, (_, month) =>
  new Date(2000, month).toLocaleString("en", { month: "long" }),
);

const getUniqueValues = (values) => [...new Set(values)].filter((value) => value != null);
const CATEGORIES = getUniqueValues(DATA.zones.map((zone) => zone.category)); // by zone weight

/** Returns the zone's label and the region of its centre, or "" if it has neither. */
const getZoneName = (zone) =>
  (zone.name ??= getUniqueValues([zone.label, findRegion(zone)]).join(", "));

function describeZone(item) {
  const { zone, category, month, weight } = item;
  const texts = [`Zone ${zone}`, getZoneName(item), category, MONTHS[month - 1]];
  const name = texts.filter(Boolean).join(" · ");
  return `${escapePlotlyText(name)}<br>Weight ${formatNumber(weight)}`;
}

/** Returns the smallest viewport that contains `items`, which may cross the antimeridian. */
function computeViewport(items, aspect, paddingKm = 0) {
  const roundCoordinates = (key) =>
    getUniqueValues(items.map((item) => Math.round(item[key] * 100) / 100));
  const [latitudes, longitudes] = ["latitude", "longitude"].map((key) =>
    roundCoordinates(key).sort((a, b) => a - b),
  );
  const [south, north] = [latitudes[0], latitudes.at(-1)];
  let [west, east] = [longitudes[0], longitudes.at(-1)];
  for (let i = 1; i < longitudes.length; i++) {
    // Extents of 200° or more stay centred near the prime meridian.
    if (longitudes[i - 1] + 360 - longitudes[i] < Math.min(east - west, 200)) {
      [west, east] = [longitudes[i], longitudes[i - 1] + 360];
    }
  }
  const margin =
    (3 * DATA.distance_km + 2 * paddingKm) / KM_PER_DEGREE + (north - south) / 10 + 0.02;
  const longitudeScale = Math.max(0.05, Math.cos((Math.PI * (south + north)) / 360));
  const height = Math.max(
    north - south + margin,
    ((east - west) * longitudeScale + margin) / aspect,
  );
  const width = Math.min(360, (height * aspect) / longitudeScale);
  const createRange = (middle, size) => [middle - size / 2, middle + size / 2];
  const clampLatitude = (latitude) => Math.max(-90, Math.min(90, latitude));
  return {
    heightKm: Math.min(180, height) * KM_PER_DEGREE,
    geo: {
      projection: { type: "natural earth", rotation: { lon: (west + east) / 2 } },
      lonaxis: { range: createRange((west + east) / 2, width) },
      lataxis: { range: createRange((south + north) / 2, height).map(clampLatitude) },
    },
  };
}

function createZoneTrace(name, zones, colour) {
  const polygons = zones.map(({ zone }) => DATA.outlines[zone - 1]);
  const legend = { name: escapePlotlyText(name), legendgroup: colour, showlegend: true };
  return createAreaTrace(polygons, colour, {
    ...legend,
    text: zones.map(describeZone),
    customdata: zones.map(({ zone }) => zone),
    hoverinfo: "text",
  });
}

/** Creates circle markers, sized by weight, for zones whose polygons are too small to see. */
function createSmallZoneTrace(zones, colour, viewport) {
  const smallZones = zones.filter(
    (zone) => zone.radius_km + DATA.distance_km < viewport.heightKm / 100,
  );
  const size = smallZones.map((zone) => 9 + 21 * Math.sqrt(zone.weight / DATA.zones[0].weight));
  const marker = { size, color: `${colour}30`, line: { color: colour, width: 1 } };
  return {
    ...createMarkerTrace("", smallZones, describeZone, marker),
    customdata: smallZones.map(({ zone }) => zone),
    legendgroup: colour,
    showlegend: false,
  };
}

/** Creates text labels for the heaviest zones, except where they would overlap. */
function createLabelTrace(zones, viewport) {
  const lineDegrees = viewport.heightKm / KM_PER_DEGREE / 20;
  const labelled = [];
  for (const zone of zones) {
    const overlaps = (other) =>
      Math.abs(other.latitude - zone.latitude) < lineDegrees &&
      Math.abs(other.longitude - zone.longitude) < 4 * lineDegrees;
    if (labelled.length < MAX_ZONE_LABELS && !labelled.some(overlaps)) labelled.push(zone);
  }
  const formatLabel = (zone) => escapePlotlyText(zone.label ?? getZoneName(zone));
  return {
    ...createMarkerTrace("", labelled, formatLabel, {}),
    mode: "text",
    textposition: "top center",
    textfont: { color: getThemeColour("ink") },
    hoverinfo: "skip",
    showlegend: false,
  };
}

/** Creates a marker trace, with a strided sample of `items` if they exceed MAX_MARKERS. */
function createMarkerTrace(name, items, formatLabel, marker) {
  const stride = Math.ceil(items.length / MAX_MARKERS);
  const sample = items.filter((_, index) => index % stride === 0);
  return {
    type: "scattergeo",
    mode: "markers",
    name: stride > 1 ? `${name} (1 in ${stride})` : name,
    lat: sample.map((item) => item.latitude),
    lon: sample.map((item) => item.longitude),
    text: sample.map(formatLabel),
    hoverinfo: "text",
    marker,
  };
}

function drawZones(element, viewport, { zones, locations, inside, outside }) {
  // Categories beyond the palette's length use its last colour.
  const getColourIndex = (zone) => Math.min(PALETTE.length - 1, CATEGORIES.indexOf(zone.category));
  const zoneTraces = getUniqueValues(zones.map(getColourIndex)).flatMap((index) => {
    const group = zones.filter((zone) => getColourIndex(zone) === index);
    const [name = "Zones", ...others] = getUniqueValues(group.map((zone) => zone.category));
    const colour = PALETTE[Math.max(0, index)];
    return [
      createZoneTrace(others.length ? "Others" : name, group, colour),
      createSmallZoneTrace(group, colour, viewport),
    ];
  });
  const describeSite = (site) =>
    escapePlotlyText(site.labels.filter(Boolean).join(", ") || `Row ${site.row}`);
  const describeLocation = (point) => `Weight ${formatNumber(point.weight)}`;
  const createMarkerStyle = (size, colour) => ({ size, color: getThemeColour(colour) });
  const markerTraces = [
    {
      ...createMarkerTrace("Places", locations, describeLocation, createMarkerStyle(3, "muted")),
      visible: DATA.sites ? "legendonly" : true,
    },
    createMarkerTrace("Sites outside", outside, describeSite, createMarkerStyle(3, "border")),
    createMarkerTrace("Sites inside", inside, describeSite, createMarkerStyle(3.5, "bad")),
  ];
  const traces = [
    ...markerTraces.slice(0, 2),
    ...zoneTraces,
    markerTraces[2],
    createLabelTrace(zones, viewport),
  ].filter((trace) => trace.geojson || trace.lat.length);
  const legend = { orientation: "h", y: 0, itemsizing: "constant", traceorder: "normal" };
  // The uirevision preserves the user's zoom until the viewport changes.
  const layout = { showlegend: true, legend, uirevision: JSON.stringify(viewport.geo) };
  return drawMap(element, traces, structuredClone(viewport.geo), layout);
}
