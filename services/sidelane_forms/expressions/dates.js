// `fn.fnTime`, with the common methods of Day.js, and English-only fallbacks for the missing Intl.

const MONTHS =
  "January February March April May June July August September October November December".split(" ");
const DAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday".split(" ");
// From large to small: the Date accessor, the unit's first value, and its length in milliseconds.
const UNITS = {
  year: ["FullYear", 0],
  month: ["Month", 0],
  day: ["Date", 1, 864e5],
  hour: ["Hours", 0, 36e5],
  minute: ["Minutes", 0, 6e4],
  second: ["Seconds", 0, 1e3],
  millisecond: ["Milliseconds", 0, 1],
};
const SHORT_UNITS = {
  y: "year", M: "month", w: "week", d: "day", date: "day",
  h: "hour", m: "minute", s: "second", ms: "millisecond",
};
const pad = (number, width = 2) => String(number).padStart(width, "0");

function parseUnit(unitName) {
  const unit = SHORT_UNITS[unitName] ?? unitName.toLowerCase().replace(/s$/, "");
  if (unit !== "week" && !UNITS[unit]) throw new RangeError(`unknown unit of time: ${unitName}`);
  return unit;
}

class Time {
  constructor(date) { this.at = date; }
  year() { return this.at.getFullYear(); }
  month() { return this.at.getMonth(); }
  date() { return this.at.getDate(); }
  day() { return this.at.getDay(); }
  hour() { return this.at.getHours(); }
  minute() { return this.at.getMinutes(); }
  second() { return this.at.getSeconds(); }
  valueOf() { return this.at.getTime(); }
  unix() { return Math.floor(this / 1000); }
  toDate() { return new Date(+this); }
  toJSON() { return this.at.toJSON(); }
  toISOString() { return this.at.toISOString(); }
  toString() { return this.at.toUTCString(); }
  isValid() { return !Number.isNaN(+this); }
  isBefore(other, unit = "ms") { return this.endOf(unit) < fnTime(other); }
  isAfter(other, unit = "ms") { return this.startOf(unit) > fnTime(other); }
  isSame(other, unit = "ms") { return +this.startOf(unit) === +fnTime(other).startOf(unit); }
  daysInMonth() { return this.endOf("month").date(); }
  subtract(amount, unit) { return this.add(-amount, unit); }
  endOf(unit) { return this.startOf(unit).add(1, unit).add(-1); }

  add(amount, unitName = "ms") {
    const [unit, count, date] = [parseUnit(unitName), Number(amount), this.toDate()];
    if (unit === "week") return this.add(count * 7, "day");
    if (unit === "year") return this.add(count * 12, "month");
    if (unit === "month") {
      // Day 0 is the last day of the month before, so 31 January goes to the end of February.
      date.setMonth(this.month() + count + 1, 0);
      date.setDate(Math.min(this.date(), date.getDate()));
    } else if (unit === "day") date.setDate(this.date() + Math.round(count));
    else date.setTime(+this + count * UNITS[unit][2]);
    return new Time(date);
  }

  startOf(unitName) {
    const [unit, names, date] = [parseUnit(unitName), Object.keys(UNITS), this.toDate()];
    if (unit === "week") return this.add(-this.day(), "day").startOf("day");
    for (const name of names.slice(names.indexOf(unit) + 1)) {
      date["set" + UNITS[name][0]](UNITS[name][1]);
    }
    return new Time(date);
  }

  diff(other, unitName = "ms", fraction = false) {
    const [unit, from] = [parseUnit(unitName), fnTime(other)];
    let amount;
    if (unit === "year" || unit === "month") {
      const months = (this.year() - from.year()) * 12 + this.month() - from.month();
      const near = from.add(months, "month");
      const far = from.add(months + (this < near ? -1 : 1), "month");
      amount = (months + (this - near) / Math.abs(far - near)) / (unit === "year" ? 12 : 1);
    } else if (unit === "week" || unit === "day") {
      const shift = (this.at.getTimezoneOffset() - from.at.getTimezoneOffset()) * 6e4;
      amount = (this - from - shift) / 864e5 / (unit === "week" ? 7 : 1);
    } else amount = (this - from) / UNITS[unit][2];
    return fraction ? amount : Math.trunc(amount);
  }

  format(layout = "YYYY-MM-DDTHH:mm:ssZ") {
    if (!this.isValid()) return "Invalid Date";
    const offset = -this.at.getTimezoneOffset();
    const zone = [Math.trunc(Math.abs(offset) / 60), Math.abs(offset) % 60].map((n) => pad(n));
    const sign = offset < 0 ? "-" : "+";
    const [month, day] = [MONTHS[this.month()], DAYS[this.day()]];
    const parts = {
      YYYY: pad(this.year(), 4), YY: pad(this.year() % 100),
      MMMM: month, MMM: month.slice(0, 3),
      dddd: day, ddd: day.slice(0, 3), dd: day.slice(0, 2), d: this.day(),
      A: this.hour() < 12 ? "AM" : "PM", a: this.hour() < 12 ? "am" : "pm",
      SSS: pad(this.at.getMilliseconds(), 3), ZZ: sign + zone.join(""), Z: sign + zone.join(":"),
    };
    const numbers = {
      M: this.month() + 1, D: this.date(), H: this.hour(), h: this.hour() % 12 || 12,
      m: this.minute(), s: this.second(),
    };
    for (const [letter, number] of Object.entries(numbers)) {
      Object.assign(parts, { [letter + letter]: pad(number), [letter]: number });
    }
    const tokens = new RegExp(`\\[([^\\]]*)]|${Object.keys(parts).join("|")}`, "g");
    return layout.replace(tokens, (token, text) => text ?? parts[token]);
  }
}

function fnTime(date = Date.now()) {
  // Date alone would read a bare day as UTC.
  return new Time(new Date(/^\d{4}-\d\d-\d\d$/.test(date) ? `${date}T00:00` : date?.at ?? date));
}

function buildLocaleLayout(options) {
  const choose = (name, layouts) => layouts[options[name]];
  const weekday = choose("weekday", { long: "dddd", short: "ddd" });
  const monthName = choose("month", { long: "MMMM", short: "MMM" });
  const month = choose("month", { numeric: "M", "2-digit": "MM" });
  const day = choose("day", { numeric: "D", "2-digit": "DD" });
  const year = choose("year", { numeric: "YYYY", "2-digit": "YY" });
  const join = (separator, ...parts) => parts.filter(Boolean).join(separator);
  const date = monthName
    ? join(day ? ", " : " ", join(" ", monthName, day), year)
    : join("/", month, day, year);
  const is12Hour = options.hour12 !== false;
  const hour = is12Hour ? choose("hour", { numeric: "h", "2-digit": "hh" }) : options.hour && "HH";
  const time = join(":", hour, options.minute && "mm", options.second && "ss");
  return join(", ", weekday, date, join(" ", time, hour && is12Hour && "A"));
}

for (const [method, defaultLayout] of [
  ["toLocaleString", "M/D/YYYY, h:mm:ss A"],
  ["toLocaleDateString", "M/D/YYYY"],
  ["toLocaleTimeString", "h:mm:ss A"],
]) {
  Date.prototype[method] = function (locale = "default", options = {}) {
    if (!/^(default|en|en-US|)$/i.test(locale) || options.timeZone) {
      throw new RangeError(`${method} supports only en-US and the server's zone; use getters`);
    }
    return new Time(this).format(buildLocaleLayout(options) || defaultLayout);
  };
}

Number.prototype.toLocaleString = function (_locale, options = {}) {
  const minDigits = options.minimumFractionDigits ?? 0;
  const maxDigits = options.maximumFractionDigits ?? Math.max(minDigits, 3);
  const [integerPart, fractionPart = ""] = Math.abs(this).toFixed(maxDigits).split(".");
  const digits = integerPart.padStart(options.minimumIntegerDigits ?? 1, "0");
  const grouped = options.useGrouping === false ? digits : digits.replace(/\B(?=(\d{3})+$)/g, ",");
  const fraction = fractionPart.replace(/0+$/, "").padEnd(minDigits, "0");
  return (this < 0 ? "-" : "") + grouped + (fraction && "." + fraction);
};
