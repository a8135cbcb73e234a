import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;

/** Score MODEL ROWS [REPEATS]: prints each JSON row's estimate or, with REPEATS, the microseconds for a row. */
public class Score {
    public static void main(String[] arguments) throws Exception {
        ConversionModel model = ConversionModel.load(Path.of(arguments[0]));
        List<Map<String, Object>> rows = Files.readAllLines(Path.of(arguments[1]))
                                             .stream()
                                             .map(line -> row(ConversionModel.Json.parse(line)))
                                             .toList();
        if (arguments.length > 2) {
            double best = Double.MAX_VALUE, total = 0;
            for (int repeat = Integer.parseInt(arguments[2]); repeat > 0; repeat--) {
                long started = System.nanoTime();
                for (var row : rows) total += model.estimate(row).pConversion();
                best = Math.min(best, (System.nanoTime() - started) / 1e3 / rows.size());
            }
            System.out.println(best + " " + total);
            return;
        }
        for (var row : rows) {
            try {
                var found = model.estimate(row);
                System.out.println(List.of(found.pConversion(), found.pLow(), found.pHigh(),
                    found.expectedConversions(), found.expectedValue()));
            } catch (IllegalArgumentException refusal) {
                System.out.println("null");
            }
        }
    }

    private static Map<String, Object> row(ConversionModel.Json object) {
        Map<String, Object> row = new HashMap<>();
        object.fields().forEach((key, value) -> row.put(key, plain(value)));
        return row;
    }

    private static Object plain(ConversionModel.Json value) {
        if (value.text() != null || !value.exists()) return value.text();
        if (value.word().equals("{")) return row(value);
        if (value.word().matches("true|false")) return value.isTrue();
        if (value.word().matches("-?\\d+")) return Long.valueOf(value.word());
        return value.number();
    }
}
