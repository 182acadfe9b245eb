// Selects the columns and parameters that matter for a search's matches, and counts their values.

const MIN_PARAMETER_FREQUENCY = 0.3; // among the best matches
const MIN_COVERAGE = 0.1; // the fraction of all matches that a parameter's facet must count
const MAX_PARAMETER_FACETS = 8;
const LEADING_COLUMNS = ["family", "maker", "style"];
// These classify parts as `family` does, so they are shown only while they have a filter.
const SECONDARY_COLUMNS = ["familyPath", "familyId", "nasaGroup", "nasaSection", "description"];

/**
 * `sample` is the prediction of the best matches, and `buildInstance(filters)` returns its request.
 * Returns all `facets` by name, the `panelFacets` that can narrow the matches, the `parameters`
 * in order of their use as table columns, and the `family` if all matches share one.
 */
export async function loadFacets(context, sample, filters, buildInstance) {
  const candidates = selectParameters(sample.components);
  const names = listFacetNames(context, candidates);
  const facets = await countFacets(context.client, names, filters, buildInstance);
  const { filters: conditions } = context.route;
  const countCovered = (name) => facets.get(name)?.reduce((sum, { count }) => sum + count, 0);
  const isRare = (name) =>
    candidates.includes(name) && !(countCovered(name) >= MIN_COVERAGE * sample.total);
  const isConstant = (name) => facets.get(name).every(({ count }) => count === sample.total);
  // The counts of a filtered field include parts that are not matches.
  const canNarrow = (name) =>
    conditions.has(name) || (facets.get(name).length > 0 && !isRare(name) && !isConstant(name));
  const getPriority = (name) => conditions.has(name) + canNarrow(name);
  const hasOneFamily = conditions.get("family")?.values.length === 1 || !canNarrow("family");
  return {
    facets,
    panelFacets: [...facets].filter(([name]) => canNarrow(name)),
    parameters: candidates
      .filter((name) => !isRare(name))
      .sort((first, second) => getPriority(second) - getPriority(first)),
    family: hasOneFamily ? sample.components[0]?.family : null,
  };
}

/** Returns the parameters that many of `parts` have, most frequent first. */
function selectParameters(parts) {
  const counts = new Map();
  for (const name of parts.flatMap((part) => Object.keys(part.parameters ?? {}))) {
    counts.set(name, (counts.get(name) ?? 0) + 1);
  }
  const describedCount = parts.filter((part) => Object.keys(part.parameters ?? {}).length).length;
  return [...counts.keys()]
    .filter((name) => counts.get(name) >= MIN_PARAMETER_FREQUENCY * describedCount)
    .sort((first, second) => counts.get(second) - counts.get(first))
    .slice(0, MAX_PARAMETER_FACETS);
}

function listFacetNames({ route, catalogue }, parameters) {
  const columns = catalogue.columns.filter((name) => !SECONDARY_COLUMNS.includes(name));
  const names = new Set([...LEADING_COLUMNS, ...parameters, ...columns, ...route.filters.keys()]);
  return [...names].filter(catalogue.getType).slice(0, DATA.maxFacets);
}

/** A filtered field is counted without its own filter, so that more values can be selected. */
async function countFacets(client, names, filters, buildInstance) {
  const filteredNames = names.filter((name) => filters.some((filter) => filter.name === name));
  const countValues = (facets, activeFilters) =>
    client.predict({ ...buildInstance(activeFilters), facets, k: 1 });
  const predictions = await Promise.all([
    countValues(
      names.filter((name) => !filteredNames.includes(name)),
      filters,
    ),
    ...filteredNames.map((name) =>
      countValues(
        [name],
        filters.filter((filter) => filter.name !== name),
      ),
    ),
  ]);
  const counts = new Map(predictions.flatMap(({ facets }) => Object.entries(facets ?? {})));
  return new Map(names.map((name) => [name, counts.get(name) ?? []]));
}
