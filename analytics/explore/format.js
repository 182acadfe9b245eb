// Display text for field names, values and conditions.

const COLUMN_LABELS = new Map([
  ["componentId", "Id"],
  ["componentNumber", "Part number"],
  ["familyPath", "Category"],
  ["style", "Package"],
]);
const formatDecimal = new Intl.NumberFormat("en", { maximumSignificantDigits: 15 }).format;

/** Formats "radiationTolerance" as "Radiation tolerance". Names such as "RDS(on)" are unchanged. */
export function formatLabel(name) {
  if (COLUMN_LABELS.has(name)) return COLUMN_LABELS.get(name);
  if (!/^[a-z]{2}\w*$/.test(name)) return name;
  return name
    .replaceAll("_", " ")
    .replace(/(?<=[a-z])[A-Z](?=[a-z])/g, (letter) => ` ${letter.toLowerCase()}`)
    .replace(/^nasa /, "NASA ")
    .replace(/^./, (letter) => letter.toUpperCase());
}

export function formatValue(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  return typeof value === "number" ? formatDecimal(value) : value ?? "–";
}

/** Formats a condition of the API's `filter`: a value, a range or a list of those. */
export function formatCondition(condition) {
  if (Array.isArray(condition)) return condition.map(formatCondition).join(" or ");
  if (typeof condition !== "object") return formatValue(condition);
  const { min = null, max = null } = condition;
  if (max === null) return `at least ${formatValue(min)}`;
  if (min === null) return `at most ${formatValue(max)}`;
  return `${formatValue(min)} to ${formatValue(max)}`;
}

export const getPartName = (part) => part.componentNumber ?? part.componentId;
export const joinDetails = (...texts) => texts.filter(Boolean).join(" · ");

/** Returns a part's columns, parameters and extra columns by name, without the missing ones. */
export function getPartFields({ maker, family, style, qualified, parameters, extra }) {
  const fields = { maker, family, style, ...parameters, qualified, ...extra };
  return new Map(Object.entries(fields).filter(([, value]) => (value ?? "") !== ""));
}
