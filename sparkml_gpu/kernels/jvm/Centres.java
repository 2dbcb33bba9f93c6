// Finds a row's nearest centre as kmeans/centres.h and kmeans/space.py do, to the bit.
package sparkml_gpu;

import java.util.Arrays;

public final class Centres extends RowFunction {
  private static final int MANY = 16;  // centres, which fill the compiler's vector loops

  private double[] table;  // a row for each centre
  private double[] lengths, units;  // as in `CentreTable` and `Space`
  private boolean isFull;  // whether no feature of the row is zero
  private double[] values;  // of the row's entries, in that space
  private double limit;
  private String notFinite, noLength;  // the last is null unless the distance is the cosine's

  private double[][] byFeature;  // `table` turned over, if there are many centres
  private double[] nears, highs, lows;  // then the sums of `cost`, for each

  public void setCentres(byte[] table, byte[] lengths) {
    this.table = doubles(table);
    this.lengths = doubles(lengths);
  }

  public void setSpace(byte[] units, double limit, String notFinite, String noLength) {
    this.units = units == null ? null : doubles(units);
    this.limit = limit;
    this.notFinite = notFinite;
    this.noLength = noLength;
  }

  protected void makeRoom() {
    values = new double[width];
    int k = lengths.length / 2;
    if (k < MANY) return;
    byFeature = new double[width][k];
    for (int at = 0; at < table.length; at++) byFeature[at % width][at / width] = table[at];
    nears = new double[k];
    highs = new double[k];
    lows = new double[k];
  }

  protected void read(Object row) {
    super.read(row);
    copyValues(values);
    isFull = nEntries == width;
    for (int i = 0; i < nEntries; i++) {
      double size = Math.abs(values[i]);
      if (!(size <= limit)) refuse(notFinite);
      if (size == 0) isFull = false;
    }
    if (units != null) {
      for (int i = 0; i < nEntries; i++) divide(i, units[isSparse ? indices[i] : i]);
    }
    if (noLength == null) return;
    double squares = 0;
    for (int i = 0; i < nEntries; i++) squares += values[i] * values[i];
    double length = Math.sqrt(squares);
    for (int i = 0; i < nEntries; i++) divide(i, length);
    if (length == 0) refuse(noLength);
  }

  private void divide(int entry, double unit) {
    values[entry] /= unit;
    if (values[entry] == 0) isFull = false;
  }

  protected Object result() {
    if (byFeature != null) sumForAll();
    int best = 0;
    double least = Double.POSITIVE_INFINITY;
    for (int centre = 0; centre < lengths.length / 2; centre++) {
      double cost = byFeature != null ? summedCost(centre)
          : isFull                    ? fullCost(centre * width)
                                      : cost(centre);
      best = cost < least ? centre : best;
      least = cost < least ? cost : least;
    }
    return Integer.valueOf(best);
  }

  private double fullCost(int first) {
    double near = 0;
    for (int i = 0; i < width; i++) {
      double gap = values[i] - table[first + i];
      near += gap * gap;
    }
    return near;
  }

  private double cost(int centre) {
    double near = 0, high = 0, low = 0;
    for (int i = 0; i < nEntries; i++) {
      double x = values[i], theirs = table[centre * width + (isSparse ? indices[i] : i)];
      if (x == 0) continue;
      near += (x - theirs) * (x - theirs);
      double square = theirs * theirs, sum = high + square, added = sum - high;
      low += (high - (sum - added)) + (square - added);
      high = sum;
    }
    return withRest(centre, near, high, low);
  }

  private double summedCost(int centre) {
    return isFull ? nears[centre] : withRest(centre, nears[centre], highs[centre], lows[centre]);
  }

  private void sumForAll() {
    Arrays.fill(nears, 0.0);
    if (!isFull) {
      Arrays.fill(highs, 0.0);
      Arrays.fill(lows, 0.0);
    }
    for (int i = 0; i < nEntries; i++) {
      if (values[i] == 0) continue;
      double[] theirs = byFeature[isSparse ? indices[i] : i];
      addGaps(values[i], theirs, nears);
      if (!isFull) addSquares(theirs, highs, lows);
    }
  }

  private static void addGaps(double x, double[] theirs, double[] nears) {
    for (int at = 0; at < nears.length; at++) nears[at] += (x - theirs[at]) * (x - theirs[at]);
  }

  private static void addSquares(double[] theirs, double[] highs, double[] lows) {
    for (int at = 0; at < highs.length; at++) {
      double high = highs[at], square = theirs[at] * theirs[at];
      double sum = high + square, added = sum - high;
      lows[at] += (high - (sum - added)) + (square - added);
      highs[at] = sum;
    }
  }

  private double withRest(int centre, double near, double high, double low) {
    double rest = (lengths[2 * centre] - high) + (lengths[2 * centre + 1] - low);
    return near + (rest > 0 ? rest : 0.0);
  }
}
