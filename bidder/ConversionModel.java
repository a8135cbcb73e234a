import java.io.IOException;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.text.Normalizer;
import java.time.LocalDate;
import java.util.*;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/**
 * Scores adspark's conversion models, as docs/model-format.md describes. It needs Java 17 and nothing else: copy it
 * into your bidder. A loaded model never changes, so threads can share it.
 *
 * <pre>
 * ConversionModel model = ConversionModel.load(Path.of("registry"));
 * double p = model.estimate(Map.of("campaign_id", "c7", "visits", 3)).pConversion();
 * </pre>
 */
public final class ConversionModel {
    /** What the model has no prediction of is NaN. */
    public record Estimate(
        double pConversion, double pLow, double pHigh, double expectedConversions, double expectedValue) {}

    private static final int LATEST_FORMAT = 3;
    private static final double RATIO_CAP = 0.99, Z90 = 1.6449, LARGEST_MARGIN = 30;

    private final Features features;
    private final Map<String, Head> heads = new HashMap<>();
    private final Json manifest, advertisers, sales;
    private final boolean cutsAtWindows, hasSalesHeads, hasValues, countsOrders;
    private final Map<Double, Window> windows = new HashMap<>();

    /** The model in a folder, or the current one of a registry. */
    public static ConversionModel load(Path folder) throws IOException {
        if (!Files.isDirectory(folder.resolve("log"))) return new ConversionModel(folder);
        try (var entries = Files.list(folder.resolve("log"))) {
            Path newest = entries.filter(entry -> entry.getFileName().toString().matches("\\d{8}"))
                              .max(Comparator.naturalOrder())
                              .orElseThrow(() -> new IOException(folder + " has no published model."));
            List<String> models = Json.read(newest.resolve("entry.json")).get("models").texts();
            return new ConversionModel(folder.resolve("models").resolve(models.get(models.size() - 1)));
        }
    }

    private ConversionModel(Path folder) throws IOException {
        manifest = Json.read(folder.resolve("manifest.json"));
        if (!"conversion-model".equals(manifest.get("kind").text()))
            throw new IOException(folder + " is not a conversion model.");
        if (manifest.get("format_version").number() > LATEST_FORMAT)
            throw new IOException(folder + " is in a later format.");
        String content = manifest.without("tool", "version", "entries", "checksum").compact();
        requireChecksum(
            content.getBytes(StandardCharsets.UTF_8), manifest.get("checksum").text(), folder.resolve("manifest.json"));

        features = new Features(manifest.get("features"));
        advertisers = manifest.get("advertisers");
        sales = manifest.get("sales");
        for (Json names : List.of(manifest.get("heads"), sales.get("heads"))) {
            for (String name : names.texts()) heads.put(name, new Head(folder, manifest.get("arrays"), name));
        }
        cutsAtWindows = !advertisers.get("windows").fields().isEmpty()
            && "bucketed".equals(manifest.get("loss").get("name").text());
        hasSalesHeads = !sales.get("heads").texts().isEmpty();
        hasValues = sales.get("has_values").isTrue();
        countsOrders = sales.get("counts_every").isTrue() || sales.get("refund_window_days").exists();
        if (cutsAtWindows || hasSalesHeads) {
            windows.computeIfAbsent(advertisers.get("window_days").number(), Window::new);
            advertisers.get("windows").fields().values().forEach(
                days -> windows.computeIfAbsent(days.number(), Window::new));
        }
    }

    /**
     * A feature that the row lacks counts as missing. A row with no feature at all, or an unreadable number, is
     * refused.
     */
    public Estimate estimate(Map<String, ?> row) {
        int[] buckets = features.buckets(row);
        double[] margins = heads.get("conversion").margins(buckets);
        double variance = heads.get("conversion").variance(buckets), share = manifest.get("share_seen").number();
        if (heads.containsKey("share")) {
            share = sigmoid(heads.get("share").margins(buckets)[0]);
            variance += heads.get("share").variance(buckets);
        }
        double reach = Z90 * Math.sqrt(variance);
        double p = rate(margins[0], share), low = rate(margins[0] - reach, share),
               high = rate(margins[0] + reach, share);

        String advertiser = cutsAtWindows || hasValues ? advertiserOf(row) : "";
        double unit = advertisers.get("units").get(advertiser).or(advertisers.get("unit")).number();
        double orders = p * sales.get("orders_per_converter").number(), value = p * unit, inside = 1;
        if (cutsAtWindows || hasSalesHeads) {
            Window window =
                windows.get(advertisers.get("windows").get(advertiser).or(advertisers.get("window_days")).number());
            double[] first = window.firstOrders(margins, p),
                     repeats = window.repeats(first, factor("repeats", buckets));
            inside = p > 0 ? sum(first) / p : 0;
            orders = hasSalesHeads ? (sum(first) + sum(repeats)) * kept("taken_back", buckets) : orders * inside;
            value = heads.containsKey("value") ? unit * revenue(first, repeats, buckets) * kept("refunded", buckets)
                                               : value * inside;
        }
        return new Estimate(p * inside, low * inside, high * inside, countsOrders ? orders : Double.NaN,
            hasValues ? value : Double.NaN);
    }

    private static double rate(double logOdds, double share) {
        return Double.isNaN(share) ? sigmoid(logOdds) : Math.min(sigmoid(logOdds) / share, RATIO_CAP);
    }

    private String advertiserOf(Map<String, ?> row) {
        String column = advertisers.get("column").text();
        if (column == null) return "";
        Object value = Features.find(row, column);
        if (value == Features.ABSENT)
            throw new IllegalArgumentException("The row has no '" + column + "', which this model needs.");
        String name = Normalizer.normalize(Features.categoryText(value), Normalizer.Form.NFC);
        return Features.IGNORES_CASE.matcher(name).matches() ? name.toLowerCase(Locale.ROOT) : name;
    }

    private double factor(String head, int[] buckets) {
        return heads.containsKey(head) ? boundedExp(heads.get(head).margins(buckets)[0]) : 0;
    }

    /** The share that is never refunded, or never taken back. */
    private double kept(String head, int[] buckets) {
        if (!heads.containsKey(head)) return 1;
        List<Json> soFar = sales.get("curves").get(head).items().get(1).items();
        return Math.max(1 - soFar.get(soFar.size() - 1).number() * factor(head, buckets), 0);
    }

    private double revenue(double[] first, double[] repeats, int[] buckets) {
        double[] margins = heads.get("value").margins(buckets), shape = heads.get("value").shape;
        double total = 0, ofRepeat = Math.exp(shape[first.length]);
        for (int k = 0; k < first.length; k++) {
            total += boundedExp(margins[0] + margins[1] * spaced(k, first.length) + shape[k])
                * (first[k] + ofRepeat * repeats[k]);
        }
        return total;
    }

    /** The delay's buckets, as they are for the advertisers that have one window. */
    private final class Window {
        private final double[] inside;
        private final double[][] usualRepeats; // by the first order's bucket, and the repeat's

        Window(double days) {
            double[] edges = manifest.get("loss").get("edges_days").numbers(),
                     cut = Arrays.stream(edges).map(edge -> Math.min(edge, days)).toArray();
            inside = new double[edges.length - 1];
            usualRepeats = new double[inside.length][inside.length];
            for (int k = 0; k < inside.length; k++) {
                inside[k] = (cut[k + 1] - cut[k]) / (edges[k + 1] - edges[k]);
                double middle = (cut[k] + cut[k + 1]) / 2;
                for (int j = k; j < inside.length && heads.containsKey("repeats"); j++) {
                    usualRepeats[k][j] = repeatsBy(cut[j + 1] - middle) - repeatsBy(Math.max(cut[j] - middle, 0));
                }
            }
        }

        private double repeatsBy(double day) {
            List<Json> curve = sales.get("curves").get("repeats").items();
            double[] days = curve.get(0).numbers(), soFar = curve.get(1).numbers();
            for (int k = 1; k < days.length; k++) {
                if (day < days[k])
                    return soFar[k - 1]
                        + (soFar[k] - soFar[k - 1]) * Math.max(day - days[k - 1], 0) / (days[k] - days[k - 1]);
            }
            return soFar[soFar.length - 1];
        }

        double[] firstOrders(double[] margins, double p) {
            double[] shape = heads.get("conversion").shape, first = new double[inside.length];
            for (int k = 0; k < first.length; k++) {
                first[k] =
                    boundedExp(k == 0 ? margins[1] : margins[2] * spaced(k - 1, first.length - 1)) * Math.exp(shape[k]);
            }
            double total = sum(first);
            for (int k = 0; k < first.length; k++) first[k] *= p * inside[k] / total;
            return first;
        }

        double[] repeats(double[] first, double factor) {
            double[] repeats = new double[first.length];
            for (int k = 0; k < first.length && factor > 0; k++) {
                for (int j = k; j < first.length; j++) repeats[j] += factor * first[k] * usualRepeats[k][j];
            }
            return repeats;
        }
    }

    /** A linear model on hashed buckets. */
    private static final class Head {
        private final int[] buckets;
        private final double[] weights, intercepts, shape, variances, ofUnseen, base;

        Head(Path folder, Json arrays, String name) throws IOException {
            buckets =
                Arrays.stream(array(folder, arrays, name + "_buckets")).mapToInt(bucket -> (int) bucket).toArray();
            weights = array(folder, arrays, name + "_weights");
            intercepts = array(folder, arrays, name + "_intercepts");
            shape = array(folder, arrays, name + "_shape");
            variances = array(folder, arrays, name + "_spread_variances");
            ofUnseen = array(folder, arrays, name + "_spread_of_unseen");
            base = array(folder, arrays, name + "_spread_base");
        }

        double[] margins(int[] ofRow) {
            double[] margins = intercepts.clone();
            for (int bucket : ofRow) {
                int index = Arrays.binarySearch(buckets, bucket);
                for (int j = 0; j < margins.length && index >= 0; j++)
                    margins[j] += weights[index * margins.length + j];
            }
            return margins;
        }

        /** Of the first margin. NaN for a model from before intervals. */
        double variance(int[] ofRow) {
            double variance = base.length == 0 ? Double.NaN : base[0];
            for (int token = 0; token < ofRow.length && base.length > 0; token++) {
                int index = Arrays.binarySearch(buckets, ofRow[token]);
                variance += index >= 0 ? variances[index] : ofUnseen[token];
            }
            return variance;
        }

        /** A NumPy file's numbers, row after row. It is empty if the model has no such array. */
        private static double[] array(Path folder, Json arrays, String name) throws IOException {
            String checksum = arrays.get(name).get("sha256").text();
            if (checksum == null) return new double[0];
            Path file = folder.resolve(name + "-" + checksum.substring(0, 12) + ".npy");
            ByteBuffer data = ByteBuffer.wrap(Files.readAllBytes(file)).order(ByteOrder.LITTLE_ENDIAN);
            requireChecksum(data.array(), checksum, file);
            String header = new String(data.array(), 10, data.getShort(8), StandardCharsets.US_ASCII);
            boolean isDouble = header.contains("<f8"), isFloat = header.contains("<f4");
            if (!isDouble && !isFloat && !header.contains("<i4"))
                throw new IOException(file + " has an unknown type of number.");
            double[] numbers = new double[data.position(10 + header.length()).remaining() / (isDouble ? 8 : 4)];
            for (int k = 0; k < numbers.length; k++)
                numbers[k] = isDouble ? data.getDouble() : isFloat ? data.getFloat() : (double) data.getInt();
            return numbers;
        }
    }

    /** From a row to its tokens' buckets. */
    private static final class Features {
        static final Object ABSENT = new Object();
        static final Pattern IGNORES_CASE = Pattern.compile(
            "\\p{XDigit}{8}(-\\p{XDigit}{4}){3}-\\p{XDigit}{12}|\\p{XDigit}{32,}|[^@\\s]+@[^@\\s]+\\.[^@\\s]+");
        private static final Pattern WHOLE_NUMBER = Pattern.compile("(-?[0-9]+)\\.0+"),
                                     SPACING = Pattern.compile("[\\s_\\-\\ufeff]+");
        private static final Pattern PLAIN_NUMBER =
            Pattern.compile("[+-]?([0-9]+\\.?[0-9]*|\\.[0-9]+)([eE][+-]?[0-9]+)?");
        private static final Pattern COMMA_THOUSANDS = Pattern.compile("[+-]?[0-9]{1,3}(,[0-9]{3})+(\\.[0-9]*)?");
        private static final Pattern DOT_THOUSANDS = Pattern.compile("[+-]?[0-9]{1,3}(\\.[0-9]{3})+(,[0-9]*)?");
        private static final Set<String> TRUTHS = Set.of("True", "TRUE", "False", "FALSE");
        private static final Set<String> NO_NUMBER =
            Set.of("", "null", "none", "nan", "na", "n/a", "#n/a", "\\n", "nat", "<na>", "undefined", "-");
        private static final double LARGEST = 0x1p63;

        private final List<String> fields;
        private final byte[][] names;
        private final int[][] tokens; // the indices of each one's fields
        private final Set<String> numeric, missing;
        private final boolean composes, hasDecimalComma;
        private final long mask;

        Features(Json stored) {
            List<List<String>> named = new ArrayList<>();
            for (String kind : List.of("categorical", "numeric"))
                stored.get(kind).texts().forEach(name -> named.add(List.of(name)));
            stored.get("crosses").items().forEach(cross -> named.add(cross.texts()));
            fields = named.stream().flatMap(List::stream).distinct().toList();
            names = fields.stream().map(name -> name.getBytes(StandardCharsets.UTF_8)).toArray(byte[][] ::new);
            tokens =
                named.stream().map(token -> token.stream().mapToInt(fields::indexOf).toArray()).toArray(int[][] ::new);
            numeric = Set.copyOf(stored.get("numeric").texts());
            missing = Set.copyOf(stored.get("missing").texts());
            composes = stored.get("nfc").isTrue();
            hasDecimalComma = ",".equals(stored.get("decimal").text());
            mask = (1L << (int) stored.get("bits").number()) - 1;
        }

        int[] buckets(Map<String, ?> row) {
            byte[][] texts = new byte[fields.size()][];
            boolean hasAny = row.isEmpty() || fields.isEmpty();
            for (int k = 0; k < texts.length; k++) {
                Object value = find(row, fields.get(k));
                hasAny |= value != ABSENT;
                texts[k] = text(fields.get(k), value == ABSENT ? null : value).getBytes(StandardCharsets.UTF_8);
            }
            if (!hasAny)
                throw new IllegalArgumentException("No key of the row is a feature. The model reads " + fields + ".");
            int[] buckets = new int[tokens.length];
            for (int k = 0; k < buckets.length; k++) {
                long hash = 42;
                for (int field : tokens[k]) hash = Xxh64.of(texts[field], Xxh64.of(names[field], hash));
                buckets[k] = (int) (hash & mask);
            }
            return buckets;
        }

        /** In any letter case and spacing. `geo.city` is a key of its own, or `city` in the map at `geo`. */
        static Object find(Map<?, ?> row, String name) {
            if (row.containsKey(name)) return row.get(name);
            String wanted = plain(name);
            Object nested = ABSENT;
            for (Map.Entry<?, ?> entry : row.entrySet()) {
                String key = plain(String.valueOf(entry.getKey()));
                if (key.equals(wanted)) return entry.getValue();
                if (wanted.startsWith(key + ".")) {
                    if (entry.getValue() instanceof Collection)
                        throw new IllegalArgumentException("Give '" + key + "' as a Map.");
                    nested = entry.getValue() instanceof Map < ?,
                    ? > inner ? find(inner, wanted.substring(key.length() + 1)) : null;
                    nested = nested == ABSENT ? null : nested;
                }
            }
            return nested;
        }

        private static String plain(String name) {
            String spaced = SPACING.matcher(Normalizer.normalize(name, Normalizer.Form.NFC)).replaceAll(" ");
            return spaced.strip().toLowerCase(Locale.ROOT);
        }

        private String text(String field, Object value) {
            String text =
                composes ? Normalizer.normalize(categoryText(value), Normalizer.Form.NFC) : categoryText(value);
            if (missing.contains(text) || text.isEmpty()) return "";
            if (!numeric.contains(field)) return text;
            double number = number(field, value);
            if (Double.isNaN(number)) return "";
            if (number == 0) return "0";
            return (number > 0 ? "+" : "-")
                + (long) Math.floor(2 * Math.log(Math.min(Math.abs(number), LARGEST)) / Math.log(2) + 1e-9);
        }

        /**
         * Text is read by the log's decimal mark. Unlike Python, this refuses spreadsheets' forms, such as $5 and 5%.
         */
        private double number(String field, Object value) {
            if (value instanceof Boolean truth) return truth ? 1 : 0;
            if (value instanceof Number own)
                return own instanceof Float ? Double.parseDouble(own.toString()) : own.doubleValue();
            String written = value.toString().strip();
            if (NO_NUMBER.contains(written.toLowerCase(Locale.ROOT))) return Double.NaN;
            String thousands = hasDecimalComma ? "." : ",";
            boolean hasThousands = (hasDecimalComma ? DOT_THOUSANDS : COMMA_THOUSANDS).matcher(written).matches();
            String plain = written.replace(thousands, hasThousands ? "" : "?").replace(',', '.');
            if (!PLAIN_NUMBER.matcher(plain).matches())
                throw new IllegalArgumentException("Feature '" + field + "' is '" + written + "'. Give a number.");
            return Double.parseDouble(plain);
        }

        static String categoryText(Object value) {
            if (value == null) return "";
            if (value instanceof String written) {
                int start = 0, end = written.length();
                while (start < end && written.charAt(start) == ' ') start++;
                while (end > start && written.charAt(end - 1) == ' ') end--;
                String text = written.substring(start, end);
                Matcher whole = text.contains(".") ? WHOLE_NUMBER.matcher(text) : null;
                return whole != null && whole.matches() ? whole.group(1)
                    : TRUTHS.contains(text)             ? text.toLowerCase(Locale.ROOT)
                                                        : text;
            }
            if (value instanceof Double || value instanceof Float) {
                double number = Double.parseDouble(value.toString()); // a float stands for its shortest decimal
                if (Double.isNaN(number)) return "";
                if (Math.abs(number) >= LARGEST) return number > 0 ? "inf" : "-inf";
                return number == Math.rint(number) ? Long.toString((long) number)
                                                   : categoryText(BigDecimal.valueOf(number));
            }
            if (value instanceof BigDecimal exact)
                return exact.setScale(9, RoundingMode.HALF_UP).stripTrailingZeros().toPlainString();
            if (value instanceof Number || value instanceof Boolean || value instanceof LocalDate)
                return value.toString();
            throw new IllegalArgumentException(
                "A feature is " + value + ". Give text, a number, a boolean or a LocalDate.");
        }
    }

    /** Yann Collet's XXH64, as Spark's xxhash64 computes it. */
    private static final class Xxh64 {
        private static final long P1 = 0x9E3779B185EBCA87L, P2 = 0xC2B2AE3D27D4EB4FL, P3 = 0x165667B19E3779F9L;
        private static final long P4 = 0x85EBCA77C2B2AE63L, P5 = 0x27D4EB2F165667C5L;

        static long of(byte[] bytes, long seed) {
            ByteBuffer data = ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
            long hash = seed + P5;
            if (bytes.length >= 32) {
                long[] lanes = {seed + P1 + P2, seed + P2, seed, seed - P1};
                while (data.remaining() >= 32)
                    for (int k = 0; k < 4; k++) lanes[k] = round(lanes[k], data.getLong());
                hash = Long.rotateLeft(lanes[0], 1) + Long.rotateLeft(lanes[1], 7) + Long.rotateLeft(lanes[2], 12)
                    + Long.rotateLeft(lanes[3], 18);
                for (long lane : lanes) hash = (hash ^ round(0, lane)) * P1 + P4;
            }
            hash += bytes.length;
            while (data.remaining() >= 8) hash = Long.rotateLeft(hash ^ round(0, data.getLong()), 27) * P1 + P4;
            if (data.remaining() >= 4)
                hash = Long.rotateLeft(hash ^ Integer.toUnsignedLong(data.getInt()) * P1, 23) * P2 + P3;
            while (data.hasRemaining()) hash = Long.rotateLeft(hash ^ Byte.toUnsignedLong(data.get()) * P5, 11) * P1;
            hash = (hash ^ hash >>> 33) * P2;
            hash = (hash ^ hash >>> 29) * P3;
            return hash ^ hash >>> 32;
        }

        private static long round(long lane, long input) {
            return Long.rotateLeft(lane + input * P2, 31) * P1;
        }
    }

    /**
     * As much of JSON as a manifest needs. `word` is a number, a boolean or null as it was written, for the checksum.
     */
    record Json(Map<String, Json> fields, List<Json> items, String text, String word, double number) {
        private static final Json NULL = new Json(Map.of(), List.of(), null, "null", Double.NaN);
        private static final Pattern TOKEN = Pattern.compile("\\s*+(\"(?:[^\"\\\\]++|\\\\.)*+\"|[\\w.+-]++|\\S)");
        private static final Pattern ESCAPE = Pattern.compile("\\\\(u....|.)");
        private static final String ESCAPED = "\"\\\b\f\n\r\t", LETTERS = "\"\\bfnrt";

        static Json read(Path file) throws IOException {
            try {
                return parse(Files.readString(file));
            } catch (RuntimeException error) {
                throw new IOException(file + " is truncated or altered.", error);
            }
        }

        static Json parse(String source) {
            return parse(new ArrayDeque<>(TOKEN.matcher(source).results().map(token -> token.group(1)).toList()));
        }

        private static Json parse(Deque<String> tokens) {
            String token = tokens.pop();
            if (token.startsWith("\""))
                return new Json(
                    Map.of(), List.of(), unescaped(token.substring(1, token.length() - 1)), null, Double.NaN);
            if (!token.equals("{") && !token.equals("[")) {
                return new Json(Map.of(), List.of(), null, token,
                    token.matches("true|false|null") ? Double.NaN : Double.parseDouble(token));
            }
            Json parsed = new Json(new HashMap<>(), new ArrayList<>(), null, token, Double.NaN);
            while (!"}]".contains(tokens.getFirst())) {
                Json first = parse(tokens);
                if (token.equals("["))
                    parsed.items.add(first);
                else if (tokens.pop().equals(":"))
                    parsed.fields.put(first.text, parse(tokens));
                if (tokens.getFirst().equals(",")) tokens.pop();
            }
            tokens.pop();
            return parsed;
        }

        private static String unescaped(String text) {
            return ESCAPE.matcher(text).replaceAll(found -> {
                String code = found.group(1);
                char meant = code.length() > 1 ? (char) Integer.parseInt(code.substring(1), 16)
                                               : ESCAPED.charAt(LETTERS.indexOf(code));
                return Matcher.quoteReplacement(String.valueOf(meant));
            });
        }

        /** As Python writes it with sorted keys, no spaces and only ASCII. */
        String compact() {
            if (text != null) return quoted(text);
            if (word.equals("[")) return items.stream().map(Json::compact).collect(Collectors.joining(",", "[", "]"));
            if (!word.equals("{")) return word;
            return fields.keySet()
                .stream()
                .sorted((a, b) -> Arrays.compare(a.codePoints().toArray(), b.codePoints().toArray()))
                .map(key -> quoted(key) + ":" + fields.get(key).compact())
                .collect(Collectors.joining(",", "{", "}"));
        }

        private static String quoted(String text) {
            return text.chars()
                .mapToObj(c
                    -> ESCAPED.indexOf(c) >= 0 ? "\\" + LETTERS.charAt(ESCAPED.indexOf(c))
                        : c < ' ' || c > '~'   ? String.format("\\u%04x", c)
                                               : Character.toString(c))
                .collect(Collectors.joining("", "\"", "\""));
        }

        Json without(String... keys) {
            Map<String, Json> rest = new HashMap<>(fields);
            rest.keySet().removeAll(List.of(keys));
            return new Json(rest, items, text, word, number);
        }

        Json get(String key) {
            return fields.getOrDefault(key, NULL);
        }
        Json or(Json other) {
            return exists() ? this : other;
        }
        boolean exists() {
            return !"null".equals(word);
        }
        boolean isTrue() {
            return "true".equals(word);
        }
        List<String> texts() {
            return items.stream().map(Json::text).toList();
        }
        double[] numbers() {
            return items.stream().mapToDouble(Json::number).toArray();
        }
    }

    private static void requireChecksum(byte[] data, String expected, Path file) throws IOException {
        try {
            String found = HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(data));
            if (!found.equals(expected))
                throw new IOException(file + " is truncated or altered. Copy the model again.");
        } catch (NoSuchAlgorithmException impossible) {
            throw new AssertionError(impossible);
        }
    }

    /** The k-th of so many numbers that are evenly spaced from -1 to 1. */
    private static double spaced(int k, int count) {
        return count > 1 ? 2.0 * k / (count - 1) - 1 : -1;
    }
    private static double sigmoid(double x) {
        return 1 / (1 + Math.exp(-x));
    }
    private static double boundedExp(double margin) {
        return Math.exp(Math.min(margin, LARGEST_MARGIN));
    }

    private static double sum(double[] values) {
        double total = 0;
        for (double value : values) total += value;
        return total;
    }
}
