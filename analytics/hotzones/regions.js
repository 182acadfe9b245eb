// Names the country or US state of a coordinate, from the base map's outlines.
"use strict";

const MAX_COAST_DEGREES = 1; // the outlines are coarse, so a coastal town may lie outside them

/** { name, rings }, US states before their country. A ring is a list of [longitude, latitude]. */
const REGIONS = (() => {
  const { arcs, objects, transform } = PlotlyGeoAssets.topojson.world_110m;
  const decodeArc = (deltas) => {
    const position = [0, 0];
    return deltas.map((delta) =>
      delta.map((step, i) => (position[i] += step) * transform.scale[i] + transform.translate[i]),
    );
  };
  const decodeRing = (indices) =>
    indices.flatMap((index) =>
      index < 0 ? decodeArc(arcs[~index]).reverse() : decodeArc(arcs[index]),
    );
  // A ring that crosses the antimeridian continues beyond ±180°.
  const unwrapRing = (ring) => {
    let previous = ring[0][0];
    return ring.map(([x, y]) => [(previous = x + 360 * Math.round((previous - x) / 360)), y]);
  };
  return objects.countries.geometries
    .map(({ type, arcs: indices, properties }) => ({
      name: properties.name,
      rings: (type === "Polygon" ? indices : indices.flat()).map(decodeRing).map(unwrapRing),
    }))
    .reverse();
})();

/** Returns the number of edges that a ray to the east crosses, and the distance in degrees. */
function measureRing(ring, x, y) {
  let [crossingCount, squaredDistance] = [0, Infinity];
  for (let i = 1; i < ring.length; i++) {
    const [x0, y0] = [ring[i - 1][0] - x, ring[i - 1][1] - y];
    const [dx, dy] = [ring[i][0] - x - x0, ring[i][1] - y - y0];
    if (y0 > 0 !== y0 + dy > 0 && x0 - (y0 * dx) / dy > 0) crossingCount++;
    const fraction = Math.max(0, Math.min(1, -(x0 * dx + y0 * dy) / (dx * dx + dy * dy) || 0));
    squaredDistance = Math.min(
      squaredDistance,
      (x0 + fraction * dx) ** 2 + (y0 + fraction * dy) ** 2,
    );
  }
  return { crossingCount, distance: Math.sqrt(squaredDistance) };
}

/** Returns the name of the region that contains a coordinate or is next to it, or null. */
function findRegion({ latitude, longitude }) {
  let nearest = { name: null, distance: MAX_COAST_DEGREES };
  for (const region of REGIONS) {
    region.latitudes ??= [Math.min, Math.max].map((f) =>
      f(...region.rings.flat().map(([, y]) => y)),
    );
    const [south, north] = region.latitudes;
    if (Math.max(south - latitude, latitude - north) > MAX_COAST_DEGREES) continue;
    let crossingCount = 0;
    for (const ring of region.rings) {
      const x = longitude + 360 * Math.round((ring[0][0] - longitude) / 360);
      const measures = measureRing(ring, x, latitude);
      crossingCount += measures.crossingCount;
      if (measures.distance < nearest.distance) nearest = { ...measures, name: region.name };
    }
    if (crossingCount % 2) return region.name;
  }
  return nearest.name;
}
