// Scores a row as trees/scoring.cpp and trees/model/scoring.py do, to the bit.
package sparkml_gpu;

import java.util.Arrays;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeArrayData;

public final class Trees extends RowFunction {
  // As in spark/stages/trees/jvm_scoring.py, which also says what the arrays hold.
  private static final int NUMBER = 0, EXPONENTIAL = 1, LOG_ODDS = 2, SHARES = 3, SOFTMAX = 4;
  private static final Byte DENSE = Byte.valueOf((byte) 1);

  private int[] roots, walkers, ranks, outputs, used, slots, leftChildren, firstWords;
  private int[] tableStarts, table;
  private long[] thresholds, masks;
  private double[] addends, base, classThresholds;
  private double unit;
  private int link, leafWidth;
  private boolean takesFewSteps;

  private int[] at;  // each tree's node, in the order of `roots`
  private double[] cells;  // of the used features
  private long[] keys;  // two for each: with NaN below all numbers, and above
  private double[] margins, chances;

  public Trees(
      int width, boolean areFloats, String beforeSize, String afterSize, String badIndices) {
    super(width, areFloats, beforeSize, afterSize, badIndices);
  }

  public void setTrees(
      byte[] roots, byte[] walkers, byte[] ranks, byte[] outputs, boolean takesFewSteps) {
    this.takesFewSteps = takesFewSteps;
    this.roots = ints(roots);
    this.walkers = ints(walkers);
    this.ranks = ints(ranks);
    this.outputs = ints(outputs);
    at = new int[this.roots.length];
  }

  public void setNodes(byte[] used, byte[] slots, byte[] leftChildren, byte[] thresholds) {
    this.used = ints(used);
    this.slots = ints(slots);
    this.leftChildren = ints(leftChildren);
    this.thresholds = longs(thresholds);
    for (int node = 0; node < this.slots.length; node++) {
      double threshold = Double.longBitsToDouble(this.thresholds[node]);
      this.thresholds[node] = Math.min(key(threshold, 1), Long.MAX_VALUE - 1);
    }
    cells = new double[this.used.length];
    keys = new long[2 * this.used.length];
  }

  public void setCategories(byte[] firstWords, byte[] masks, byte[] tableStarts, byte[] table) {
    this.firstWords = ints(firstWords);
    this.masks = longs(masks);
    this.tableStarts = ints(tableStarts);
    this.table = ints(table);
  }

  public void setResults(
      byte[] addends, byte[] base, int link, double unit, byte[] classThresholds) {
    this.addends = doubles(addends);
    this.base = doubles(base);
    this.link = link;
    this.unit = unit;
    this.classThresholds = doubles(classThresholds);
    leafWidth = this.addends.length / slots.length;
    margins = new double[link == LOG_ODDS ? 2 : this.base.length];
    chances = new double[margins.length];
  }

  // A number, or a row of the raw predictions, the probabilities and the class.
  protected Object result() {
    if (takesFewSteps && !isSparse) {
      walkInTurn();
    } else {
      walkTogether();
    }
    addLeaves();
    if (link == NUMBER) return Double.valueOf(margins[0]);
    if (link == EXPONENTIAL) return Double.valueOf(exp(margins[0]));
    findChances();
    Object[] fields = {vector(margins), vector(chances), Double.valueOf(likeliest())};
    return new GenericInternalRow(fields);
  }

  // Looks only at the values on the row's way.
  private void walkInTurn() {
    for (int i = 0; i < at.length; i++) {
      int node = roots[i];
      for (int left = leftChildren[node]; left != node; left = leftChildren[node]) {
        int slot = slots[node];
        node = left + (key(value(used[slot >> 1]), slot & 1) > thresholds[node] ? 1 : 0);
      }
      at[i] = node;
    }
  }

  private void walkTogether() {
    gather();
    System.arraycopy(roots, 0, at, 0, at.length);
    for (int level = 0; level < walkers.length; level++) {
      if (firstWords == null) {
        descend(walkers[level]);
      } else {
        descendWithCategories(walkers[level]);
      }
    }
  }

  private void gather() {
    if (isSparse) {
      Arrays.fill(cells, 0.0);
      Arrays.fill(keys, 0L);
      for (int entry = 0; entry < nEntries; entry++) {
        int place = Arrays.binarySearch(used, indices[entry]);
        if (place >= 0) put(place, value(entry));
      }
    } else {
      for (int place = 0; place < used.length; place++) put(place, value(used[place]));
    }
  }

  private void put(int place, double value) {
    cells[place] = value;
    keys[2 * place] = key(value, 0);
    keys[2 * place + 1] = key(value, 1);
  }

  // Ordered as the numbers are, with one zero.
  private static long key(double value, int sideOfNaN) {
    if (value != value) return sideOfNaN == 0 ? Long.MIN_VALUE : Long.MAX_VALUE;
    long bits = Double.doubleToRawLongBits(value), sign = bits >> 63;
    return ((bits & Long.MAX_VALUE) ^ sign) - sign;
  }

  // All trees take a level together and without a branch, so that their loads overlap.
  private void descend(int nTrees) {
    for (int i = 0; i < nTrees; i++) {
      int node = at[i];
      at[i] = leftChildren[node] + (keys[slots[node]] > thresholds[node] ? 1 : 0);
    }
  }

  private void descendWithCategories(int nTrees) {
    for (int i = 0; i < nTrees; i++) {
      int node = at[i], slot = slots[node], word = firstWords[node];
      int side = word < 0 ? (keys[slot] > thresholds[node] ? 1 : 0) : categorySide(slot, word);
      at[i] = leftChildren[node] + side;
    }
  }

  private int categorySide(int slot, int firstWord) {
    int place = slot >> 1, start = tableStarts[place], code = (int) cells[place];
    boolean isCode = code == cells[place] && code >= 0 && code < tableStarts[place + 1] - start;
    int bin = isCode ? table[start + code] : -1;
    return bin < 0 ? slot & 1 : (int) (~masks[firstWord + (bin >> 6)] >>> (bin & 63)) & 1;
  }

  private void addLeaves() {
    if (base.length == 1) {
      double sum = base[0];
      for (int tree = 0; tree < ranks.length; tree++) sum += addends[at[ranks[tree]]];
      margins[0] = sum;
      return;
    }
    System.arraycopy(base, 0, margins, 0, base.length);
    for (int tree = 0; tree < ranks.length; tree++) {
      int first = at[ranks[tree]] * leafWidth;
      for (int k = 0; k < leafWidth; k++) margins[outputs[tree] + k] += addends[first + k];
    }
  }

  private void findChances() {
    int n = chances.length;
    if (link == LOG_ODDS) {
      margins[1] = margins[0];
      margins[0] = -margins[1];
      for (int k = 0; k < 2; k++) chances[k] = 1 / (1 + exp(-unit * margins[k]));
      return;
    }
    double largest = margins[0], total = 0;
    for (int k = 1; k < n; k++) largest = Math.max(largest, margins[k]);
    for (int k = 0; k < n; k++) {
      chances[k] = link == SOFTMAX ? exp(margins[k] - largest) : margins[k];
      total += chances[k];
    }
    for (int k = 0; k < n; k++)
      chances[k] = link == SHARES && !(total > 0) ? 1.0 / n : chances[k] / total;
  }

  private int likeliest() {
    int best = 0;
    double most = Double.NEGATIVE_INFINITY;
    for (int k = 0; k < chances.length; k++) {
      double limit = classThresholds[k];
      double lead = limit > 0 ? chances[k] / limit : Double.POSITIVE_INFINITY;
      if (lead > most) {
        most = lead;
        best = k;
      }
    }
    return best;
  }

  private static Object vector(double[] numbers) {
    Object[] fields = {DENSE, null, null, UnsafeArrayData.fromPrimitiveArray(numbers)};
    return new GenericInternalRow(fields);
  }

  // `portable_exp` of portable.h.
  private static double exp(double given) {
    double x = Math.min(Math.max(given, -700.0), 700.0), rounder = 6755399441055744.0;
    double shifted = x * 1.4426950408889634 + rounder, power = shifted - rounder;
    double r = (x - power * 0.6931471803691238) - power * 1.9082149292705877e-10;
    double r2 = r * r, r4 = r2 * r2;
    double low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120));
    double middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
    double high =
        (1.0 / 3628800 + r * (1.0 / 39916800)) + r2 * (1.0 / 479001600 + r * (1.0 / 6227020800.0));
    double series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)));
    return series * Double.longBitsToDouble((Double.doubleToRawLongBits(shifted) + 1023) << 52);
  }
}
