// Has a local master's driver read and score the rows, of which Spark gives only the places.
package sparkml_gpu;

import java.io.DataInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.ref.SoftReference;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import org.apache.spark.SparkContext;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.unsafe.types.UTF8String;
import org.apache.spark.util.AccumulatorContext;
import org.apache.spark.util.CollectionAccumulator;
import org.apache.spark.util.TaskCompletionListener;

public final class DriverMargins extends Scores implements TaskCompletionListener {
  private static final int PATH = 0, BYTES = 1, ROW = 2;  // the fields of a place
  private static final int HOST = 0, PORT = 1, SECRET = 2, FILES = 3;  // the holder's items
  private static final int ASK = '?', FORGET = '.';  // as in spark/session/callbacks.py

  // The driver's object keeps the holder alive, and a task's copy finds it by its id. So the
  // secret is never serialized.
  private transient Lease lease;
  private long holderId;

  private Socket line;  // to spark/stages/trees/driver_scoring.py
  private Map allFiles;  // soft references, by stage and path
  private Map ownFiles;  // by path

  private UTF8String path;
  private long top;  // the first row of `block`
  private double[] block;  // margins, which are NaN for a bad row
  private int first;  // in `block`, of the row that was last read

  public void setLine(SparkContext context, String host, int port, byte[] secret) {
    CollectionAccumulator holder = context.collectionAccumulator();
    Object[] items = {host, Integer.valueOf(port), secret, new HashMap()};
    holder.add(items);
    holderId = holder.id();
    lease = new Lease(holder);
  }

  protected void read(Object given) {
    InternalRow place = (InternalRow) given;
    UTF8String file = place.getUTF8String(PATH);
    long row = place.getLong(ROW);
    try {
      if (!file.equals(path) || row < top || (row - top) * nOutputs >= block.length) {
        moveTo(file.clone(), place.getLong(BYTES), row);
      }
      first = (int) (row - top) * nOutputs;
      if (Double.isNaN(block[first])) ask("check", place.getLong(BYTES), row);
    } catch (IOException broken) {
      throw new UncheckedIOException("The driver's Python stopped answering.", broken);
    }
  }

  protected void findMargins() {
    for (int k = 0; k < nOutputs; k++) margins[k] = block[first + k];
  }

  public void onTaskCompletion(TaskContext task) {
    try {
      try {
        line.shutdownOutput();
        line.getInputStream().read();  // until Python has closed its file
      } finally {
        line.close();
      }
    } catch (IOException alreadyEnded) {
    }
  }

  // A stage wants each stretch once, unless Spark has moved a subquery's join before this step.
  // Then each task, or even each row, would take a pass, so the file's margins are kept.
  private void moveTo(UTF8String file, long size, long row) throws IOException {
    if (line == null) open();
    path = file;
    StageFile shared = stageFile();
    if (shared.margins == null) {
      top = row;
      block = doubles(ask("margins", size, row));
      synchronized (shared) {
        if (shared.servedEnds.add(Long.valueOf(row + block.length / nOutputs))) return;
        if (shared.margins == null) shared.margins = wholeFile(size);
      }
    }
    top = 0;
    block = shared.margins;
  }

  private StageFile stageFile() {
    StageFile found = (StageFile) ownFiles.get(path);
    if (found != null) return found;
    String key = TaskContext.get().stageId() + " " + path;
    synchronized (allFiles) {
      SoftReference kept = (SoftReference) allFiles.get(key);
      if (kept != null) found = (StageFile) kept.get();
      if (found == null) allFiles.put(key, new SoftReference(found = new StageFile()));
    }
    ownFiles.put(path, found);
    return found;
  }

  private double[] wholeFile(long size) throws IOException {
    double[] whole = new double[ints(ask("count", size, 0L))[0] * nOutputs];
    for (int end = 0; end < whole.length;) {
      TaskContext.get().killTaskIfInterrupted();
      double[] part = doubles(ask("margins", size, (long) (end / nOutputs)));
      System.arraycopy(part, 0, whole, end, part.length);
      end += part.length;
    }
    return whole;
  }

  private void open() throws IOException {
    Object[] items = itemsOf((CollectionAccumulator) AccumulatorContext.get(holderId).get());
    allFiles = (Map) items[FILES];
    ownFiles = new HashMap();
    line = connect(items, ASK);
    TaskContext.get().addTaskCompletionListener(this);
  }

  private byte[] ask(String question, long size, long row) throws IOException {
    byte[] text = (question + " " + row + " " + size + " " + path).getBytes(StandardCharsets.UTF_8);
    line.getOutputStream().write(
        ByteBuffer.allocate(4 + text.length).putInt(text.length).put(text).array());
    DataInputStream replies = new DataInputStream(line.getInputStream());
    int length = replies.readInt();
    byte[] reply = new byte[Math.abs(length)];
    replies.readFully(reply);
    if (length < 0) refuse(new String(reply, StandardCharsets.UTF_8));
    return reply;
  }

  static Object[] itemsOf(CollectionAccumulator holder) {
    return (Object[]) holder.value().get(0);
  }

  static Socket connect(Object[] items, int purpose) throws IOException {
    Socket socket = new Socket((String) items[HOST], ((Integer) items[PORT]).intValue());
    socket.setTcpNoDelay(true);
    socket.getOutputStream().write((byte[]) items[SECRET]);
    socket.getOutputStream().write(purpose);
    return socket;
  }

  // Has Python let go of the model once no plan refers to it. Java 8 has no `Cleaner`.
  private static final class Lease {
    private final CollectionAccumulator holder;

    Lease(CollectionAccumulator holder) {
      this.holder = holder;
    }

    protected void finalize() throws IOException {
      connect(itemsOf(holder), FORGET).close();
    }
  }

  private static final class StageFile {
    final Set servedEnds = new HashSet();  // of stretches
    volatile double[] margins;  // of all rows, or null
  }
}
