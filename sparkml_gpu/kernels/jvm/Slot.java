// A task that only holds its slot, until the driver in the same JVM lets go or Spark cancels it.
package sparkml_gpu;

import org.apache.spark.TaskContext;
import org.apache.spark.api.java.function.VoidFunction;

public final class Slot implements VoidFunction {
  private static final long LOOK_MILLISECONDS = 200;

  // Tasks have their own copy of this class, so they share only a property and its name's monitor.
  private final String name;

  public Slot(String name) {
    this.name = name;
    System.setProperty(name, "held");
  }

  public void call(Object nothing) throws InterruptedException {
    String monitor = name.intern();
    synchronized (monitor) {
      while (System.getProperty(name) != null && !TaskContext.get().isInterrupted()) {
        monitor.wait(LOOK_MILLISECONDS);
      }
    }
  }

  public void release() {
    String monitor = name.intern();
    synchronized (monitor) {
      System.clearProperty(name);
      monitor.notifyAll();
    }
  }
}
